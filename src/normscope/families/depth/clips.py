"""A clip: the frames of one camera in time order, and what is known of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from normscope.data import accounting
from normscope.data.images import first_size
from normscope.families.depth.geometry.intrinsics import require_pixels
from normscope.families.depth.geometry.undistortion import Undistortion
from normscope.interface import Array

_NEARBY_STEPS = 9  # A rate that lasts for most of so many frames is a rate, not lost frames.


class Frame(NamedTuple):
    path: Path
    number: int  # Neighbours in time differ by 1. Any other difference is a gap.
    time: float  # Seconds, or the number where there is no clock.
    pose: Array | None = None  # Camera to world.
    depth_path: Path | None = None
    tile: int = 0  # Where a file holds several frames side by side.


@dataclass(frozen=True)
class Clip:
    name: str
    frames: Sequence[Frame]
    size: tuple[int, int]  # Of a frame on disk: height and width.
    intrinsics: Array  # In pixels of that size.
    read_depth: Callable[[Path], Array] | None = None  # Metres, and 0 where unknown.
    tiles: int = 1
    # Frames to score even without neighbours, by number. Empty means every whole snippet.
    scored: Mapping[int, bool] = field(default_factory=dict)  # True if training never saw it.
    undistortion: Undistortion | None = None  # The intrinsics are those of its result.
    filmed: tuple[int, int] | None = None  # The size of a video, whose frames on disk are resized.

    def name_of(self, frame: Frame) -> str:
        tile = f", frame {frame.tile}" if self.tiles > 1 else ""
        return f"{self.name}/{frame.path.stem}{tile}"

    def only(self, frames: Iterable[Frame]) -> "Clip":
        return replace(self, frames=list(frames))


Splits = dict[str, list[Clip]]


def clip_of(name: str, frames: Sequence[Frame], intrinsics: Array, origin: Path) -> Clip:
    """Checks the intrinsics, which came from `origin`, against the first frame."""
    size = first_size([frame.path for frame in frames])
    require_pixels(intrinsics, size, str(origin))
    remark_on_gaps(name, frames)
    return Clip(name, frames, size, intrinsics)


def numbered(times: Sequence[float], *, one_rate: bool = False) -> list[int]:
    """Frame numbers that skip one wherever the time jumps by half more than it usually does.

    Unless `one_rate`, what is usual may change along the clip, as a phone's rate does with light.
    """
    steps = np.diff(times)
    if not len(steps):
        return [0]
    usual = np.median(steps)
    if not one_rate and len(steps) >= _NEARBY_STEPS:
        medians = np.median(np.lib.stride_tricks.sliding_window_view(steps, _NEARBY_STEPS), axis=1)
        # Before, around and after each step. The slowest counts, so a change of rate is no gap.
        starts = np.arange(len(steps))[:, None] - [_NEARBY_STEPS - 1, _NEARBY_STEPS // 2, 0]
        nearby = medians[starts.clip(0, len(medians) - 1)].max(axis=1)
        usual = np.where(np.abs(nearby - usual) > 0.25 * usual, nearby, usual)
    return [0, *np.cumsum(1 + (steps > 1.5 * usual), dtype=int).tolist()]


def remark_on_gaps(name: str, frames: Sequence[Frame]) -> None:
    after = (a.path.stem for a, b in pairwise(frames) if b.number != a.number + 1)
    places = (f"{name}, after frame {stem}" for stem in after)
    accounting.remark("gaps", "in time, which no snippet spans", places)
