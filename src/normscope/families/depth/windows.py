"""Cutting a clip into runs of consecutive frames."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from normscope.data import accounting
from normscope.families.depth.clips import Clip, Frame, Splits
from normscope.interface import Array


@dataclass(frozen=True, eq=False)
class Window:
    clip: Clip
    frames: Sequence[Frame]
    is_whole: bool = True  # Otherwise the target stands in for all its neighbours.
    is_unseen: bool = True  # In training, where that can be otherwise.

    @property
    def target(self) -> Frame:
        return self.frames[len(self.frames) // 2]

    @property
    def name(self) -> str:
        return f"{self.clip.name}/{self.target.path.stem}"

    @property
    def is_posed(self) -> bool:
        return self.is_whole and all(frame.pose is not None for frame in self.frames)

    @property
    def is_on_track(self) -> bool:
        """Whether the target is one of every `step`-th frames, whose motions join up."""
        step = self.frames[1].number - self.frames[0].number
        return step > 0 and self.target.number % step == 0

    def poses(self) -> Array:
        return np.array([frame.pose for frame in self.frames])

    def motion(self) -> Array:
        """From the first frame into the second."""
        first, second = self.poses()[:2]
        return np.linalg.solve(second, first)


def windows_of(clip: Clip, length: int, step: int, *, overlapping: bool) -> Iterator[Window]:
    """Of every `step`-th frame, and never across a gap.

    Unless `overlapping`, targets also lie `step` apart, so that their motions join up.
    """
    by_number = {frame.number: frame for frame in clip.frames}
    numbers = clip.scored or [n for n in by_number if overlapping or not n % step]
    for number in filter(by_number.__contains__, numbers):
        first = number - length // 2 * step
        spanned = range(first, first + (length - 1) * step + 1)
        is_whole = all(n in by_number for n in spanned)
        if is_whole or clip.scored:
            frames = [by_number[n if is_whole else number] for n in spanned[::step]]
            yield Window(clip, frames, is_whole, clip.scored.get(number, True))


def account_for_frames(
    clips: Splits, windows: Mapping[str, Sequence[Window]], bad: Container[Path], step: int
) -> None:
    used = {(f.path, f.tile) for split in windows.values() for w in split for f in w.frames}
    accounting.use("frames", len(used))
    for split, clip in ((split, clip) for split, members in clips.items() for clip in members):
        for frame in clip.frames:
            if (frame.path, frame.tile) in used:
                continue
            used.add((frame.path, frame.tile))  # It may be in another split too.
            if frame.path in bad:
                reason = "whose file is missing or damaged"
            elif clip.scored:
                reason = "that are not scored, nor beside one that is"
            elif split != "train" and frame.number % step:
                reason = f"that data.frame_step={step} passes over in evaluation"
            else:
                reason = "with too few usable neighbours for an example"
            accounting.leave_out("frames", reason, [clip.name_of(frame)], [frame.path])
