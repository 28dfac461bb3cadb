"""KITTI odometry: numbered sequences, with true poses for 00 to 10."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.folders import contents, subfolders
from normscope.errors import UserError, some_of
from normscope.families.depth.clips import Clip, Frame, clip_of
from normscope.families.depth.datasets.numbers import LARGEST, read_calibration, read_rows
from normscope.families.depth.footage import images_by_number
from normscope.families.depth.geometry.trajectories import matrices
from normscope.families.depth.source import ClipData
from normscope.families.depth.splits import divided
from normscope.families.depth.still_frames import moving_parts
from normscope.interface import Array

log = logging.getLogger(__name__)

_SECONDS_PER_FRAME = 0.1


def load(
    *,
    root: str,
    train_sequences: Sequence[int],
    test_sequences: Sequence[int],
    validation_fraction: float,
    skip_still: bool = False,
    **options: Any,
) -> ClipData:
    home = Path(root) / "dataset" if (Path(root) / "dataset").is_dir() else Path(root)
    if not (home / "sequences").is_dir():
        raise UserError(f"data.root ({root}) should hold sequences/, but has: {contents(home)}.")
    accounting.look_through(home)
    folders = {int(f.name): f for f in subfolders(home / "sequences") if f.name.isdigit()}
    training = [n for n in train_sequences if n in folders and n not in test_sequences]
    testing = [n for n in test_sequences if n in folders]
    if not training + testing:
        raise UserError(
            f"data.train_sequences and data.test_sequences name none of those in {home}: "
            f"{some_of(map(str, folders))}."
        )
    unnamed = (folder for n, folder in folders.items() if n not in training + testing)
    accounting.leave_out("sequences", "in neither data.train_sequences nor test_sequences", unnamed)
    absent = sorted({*train_sequences, *test_sequences} - folders.keys())
    if absent:
        log.warning("%s lacks the sequences %s.", home, some_of(map(str, absent), 12))
    clips = moving_parts([_clip(folders[n]) for n in training], options, skip_still=skip_still)
    splits = divided(clips, validation_fraction, 0) if clips else {}
    return ClipData(splits | {"test": [_clip(folders[n]) for n in testing]}, **options)


def read_poses(path: Path) -> dict[int, Array]:
    """By frame. A line has a 3x4 matrix, optionally after its frame's number."""
    rows = read_rows(path, 12, 13, largest=LARGEST)
    numbers = rows[:, 0].astype(int).tolist() if rows.shape[1] == 13 else range(len(rows))
    if rows.shape[1] == 13 and ((rows[:, 0] % 1).any() or len(set(numbers)) < len(rows)):
        raise UserError(f"{path} has 13 columns, so the first should be distinct frame numbers.")
    poses = rows[:, -12:].reshape(-1, 3, 4)
    wrong = np.flatnonzero(np.abs(np.linalg.det(poses[..., :3]) - 1) > 0.01)
    if len(wrong):
        raise UserError(f"{path}: pose {wrong[0] + 1} should begin with a rotation, row by row.")
    return dict(zip(numbers, matrices(poses[..., :3], poses[..., 3]), strict=True))


def _clip(folder: Path) -> Clip:
    """From the left colour camera, or else the left grey one."""
    camera = next((n for n in (2, 0) if (folder / f"image_{n}").is_dir()), 2)
    paths = images_by_number(folder / f"image_{camera}")
    if not paths:
        raise UserError(
            f"{folder} should hold frames in image_2/ or image_0/, but has: {contents(folder)}."
        )
    (projection,) = read_calibration(folder / "calib.txt", **{f"P{camera}": (3, 4)})
    pose_file = folder.parents[1] / "poses" / f"{folder.name}.txt"
    poses = read_poses(pose_file) if pose_file.is_file() else {}
    times = read_rows(folder / "times.txt", 1)[:, 0] if (folder / "times.txt").is_file() else ()
    counts = {folder / "times.txt": len(times), pose_file: max(poses, default=-1) + 1}
    for path, count in counts.items():
        if 0 < count <= max(paths):
            raise UserError(
                f"{path} ends at frame {count - 1}, but the images go on to {max(paths)}."
            )
    frames = [
        Frame(path, n, times[n] if len(times) else n * _SECONDS_PER_FRAME, poses.get(n))
        for n, path in sorted(paths.items())
    ]
    return clip_of(folder.name, frames, projection[:, :3], folder / "calib.txt")
