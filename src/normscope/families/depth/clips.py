"""A clip: the frames of one camera in time order, and what is known of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from normscope.data.holdout import split_by_group
from normscope.data.images import first_size
from normscope.families.depth.geometry.intrinsics import require_pixels
from normscope.interface import Array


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

    def only(self, frames: Iterable[Frame]) -> "Clip":
        return replace(self, frames=list(frames))


Splits = dict[str, list[Clip]]


def clip_of(
    name: str,
    frames: Sequence[Frame],
    intrinsics: Array,
    origin: object,
    read_depth: Callable[[Path], Array] | None = None,
) -> Clip:
    """Checks the intrinsics, which came from `origin`, against the first frame."""
    size = first_size([frame.path for frame in frames])
    require_pixels(intrinsics, size, str(origin))
    return Clip(name, frames, size, intrinsics, read_depth)


def numbered(times: Sequence[float]) -> list[int]:
    """Frame numbers that skip one wherever the time jumps by half more than it usually does."""
    steps = np.diff(times)
    gaps = steps > 1.5 * np.median(steps) if len(steps) else steps
    return [0, *np.cumsum(1 + gaps, dtype=int).tolist()]


def divided(
    clips: Sequence[Clip],
    validation: float,
    test: float,
    group: Callable[[Clip], str] = lambda clip: clip.name,
) -> Splits:
    """By whole groups. With too few of those, by time, so that no frame is in two splits."""
    groups = [group(clip) for clip in clips]
    if test == 1 or len(set(groups)) > np.count_nonzero([validation, test]):
        rows = split_by_group(groups, validation, test)
        return {split: [clips[row] for row in members] for split, members in rows.items()}
    splits: Splits = {"train": [], "validation": [], "test": []}
    for clip in clips:
        first, last = clip.frames[0].number, clip.frames[-1].number + 1
        ends = first + (last - first) * np.array([(1 - test) * (1 - validation), 1 - test])
        parts = np.searchsorted(ends.round(), [frame.number for frame in clip.frames], "right")
        for index, members in enumerate(splits.values()):
            frames = [f for f, part in zip(clip.frames, parts, strict=True) if part == index]
            if frames:
                members.append(clip.only(frames))
    return splits
