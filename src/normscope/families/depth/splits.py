"""Dividing clips into splits, so that no frame is in two."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from normscope.data.example_keys import ExampleKeys, text_keys
from normscope.data.holdout import split_by_group
from normscope.data.image_keys import image_keys
from normscope.data.split_record import recorded
from normscope.data.splitter import SPLITS, SplitOptions, divide
from normscope.families.depth.clips import Clip, Splits


def split_footage(clips: Sequence[Clip], options: SplitOptions) -> Splits:
    """A user's own clips. Each is held out whole or, if they are too few, cut in time."""
    frames = [(clip, frame) for clip in clips for frame in clip.frames]
    keys = ExampleKeys(
        "frames",
        lambda row: frames[row][0].name_of(frames[row][1]),
        image_keys([frame.path for _, frame in frames]),
        "pixels",
        drawn_by=text_keys(clip.name for clip, _ in frames),
    )
    rows = {"train": np.arange(len(frames))}
    if options.plain_split:
        row_of = {(clip.name, frame.number): row for row, (clip, frame) in enumerate(frames)}
        rows = {
            split: np.array([row_of[c.name, f.number] for c in members for f in c.frames], int)
            for split, members in divided(clips, *options.fractions).items()
        }
    elif len(clips) > max(sum(map(bool, options.fractions)), options.folds or 0):
        rows = divide(keys, rows, options)
    else:
        shares = [np.arange(len(clip.frames)) / len(clip.frames) for clip in clips]
        rows = divide(replace(keys, times=np.concatenate(shares)), rows, options)
    splits: Splits = {}
    for split, chosen in recorded(keys, rows).items():
        kept = defaultdict(list)
        for clip, frame in (frames[row] for row in chosen):
            kept[clip.name].append(frame)
        splits[split] = [clip.only(kept[clip.name]) for clip in clips if clip.name in kept]
    return splits


def divided(
    clips: Sequence[Clip],
    validation: float,
    test: float,
    group: Callable[[Clip], str] = lambda clip: clip.name,
) -> Splits:
    """A benchmark's clips, by whole groups. With too few of those, by time."""
    groups = [group(clip) for clip in clips]
    if test == 1 or len(set(groups)) > np.count_nonzero([validation, test]):
        rows = split_by_group(groups, validation, test)
        return {split: [clips[row] for row in members] for split, members in rows.items()}
    splits: Splits = {name: [] for name in SPLITS}
    for clip in clips:
        first, last = clip.frames[0].number, clip.frames[-1].number + 1
        ends = first + (last - first) * np.array([(1 - test) * (1 - validation), 1 - test])
        parts = np.searchsorted(ends.round(), [frame.number for frame in clip.frames], "right")
        for index, members in enumerate(splits.values()):
            frames = [f for f, part in zip(clip.frames, parts, strict=True) if part == index]
            if frames:
                members.append(clip.only(frames))
    return splits
