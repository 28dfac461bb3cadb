"""KITTI raw: drives with two colour cameras and a laser scanner."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from normscope.data import accounting
from normscope.data.folders import contents
from normscope.errors import UserError
from normscope.families.depth.clips import Clip, Frame, Splits, clip_of
from normscope.families.depth.datasets.numbers import content_lines, read_calibration
from normscope.families.depth.evaluation.eigen import scan_depth
from normscope.families.depth.footage import images_by_number
from normscope.families.depth.geometry.trajectories import matrices
from normscope.families.depth.source import ClipData
from normscope.families.depth.splits import divided
from normscope.families.depth.still_frames import moving_parts
from normscope.interface import Array

_EIGEN_TEST_NUMBERS = {
    "2011_09_26": (
        *(2, 9, 13, 20, 23, 27, 29, 36, 46, 48, 52),
        *(56, 59, 64, 84, 86, 93, 96, 101, 106, 117),
    ),
    "2011_09_28": (2,),
    "2011_09_29": (71,),
    "2011_09_30": (16, 18, 27),
    "2011_10_03": (27, 47),
}
_EIGEN_TEST_DRIVES = {
    f"{date}_drive_{n:04}_sync" for date, numbers in _EIGEN_TEST_NUMBERS.items() for n in numbers
}
_LISTED = re.compile(
    r"(\d{4}_\d\d_\d\d_drive_\d{4}_sync)(?:[/\\]image_02[/\\]data[/\\]|[\s,;\"]+)(\d{1,18})\b(?![.,]\d+[eE])"
)
_HELD_OUT_EVERY, _FIRST_HELD_OUT = 40, 25  # Frames, under holdout=scans.
_SECONDS_PER_FRAME = 0.1


def load(
    *,
    root: str,
    test_files: str | None,
    static_frames: str | None,
    holdout: Literal["drives", "scans"],
    validation_fraction: float,
    skip_still: bool = True,
    **options: Any,
) -> ClipData:
    drives = _drives(Path(root))
    accounting.look_through(Path(root))
    listed = read_frame_list(Path(test_files)) if test_files else {}
    static = read_frame_list(Path(static_frames)) if static_frames else {}
    stereo = options["task"] == "posed_pairs"
    if holdout == "scans" and (stereo or listed):
        raise UserError("data.holdout=scans goes with neither posed pairs nor data.test_files.")
    if stereo and options["frame_step"] != 1:
        raise UserError(
            "data.frame_step should be 1, because these pairs are left and right frames."
        )
    tested = set() if holdout == "scans" else _EIGEN_TEST_DRIVES | set(listed)
    training = []
    for name in (name for name in drives if name not in tested):
        for clip in _cameras(drives[name]):
            frames = [f for f in clip.frames if f.number not in static.get(name, ())]
            still = [f.path for f in clip.frames if f.number in static.get(name, ())]
            accounting.leave_out("frames", "that data.static_frames lists", still, still)
            if frames:
                training.append(clip.only(frames))
    skip_still = skip_still and not static  # A list of them is the published protocol.
    if holdout == "scans":
        splits = _split_by_scans(training, root)
        splits["train"] = moving_parts(splits["train"], options, skip_still=skip_still)
        return ClipData(splits, garg_crop=True, **options)
    if not stereo:  # Two cameras see depth while they stand.
        training = moving_parts(training, options, skip_still=skip_still)
    splits = divided(training, validation_fraction, 0, _drive_of) if training else {}
    testing = [c for name, drive in drives.items() if name in tested for c in _cameras(drive)]
    if stereo:
        splits["test"] = testing
        splits = {split: list(_stereo_pairs(clips)) for split, clips in splits.items()}
    else:
        splits["test"] = _test_clips(testing, listed, test_files)
    return ClipData(splits, garg_crop=True, **options)


def read_frame_list(path: Path) -> dict[str, set[int]]:
    """Frames by drive, from image paths or from lines of `<date> <drive> <frame>`."""
    frames: dict[str, set[int]] = {}
    for number, line in content_lines(path):
        match = _LISTED.search(line)
        if not match:
            raise UserError(
                f"{path}, line {number} is {line[:100]!r}, but should name a drive and a frame, as "
                "in 2011_09_26/2011_09_26_drive_0002_sync/image_02/data/0000000069.png."
            )
        frames.setdefault(match[1], set()).add(int(match[2]))
    if not frames:
        raise UserError(f"{path} is empty, but should list frames.")
    return frames


def laser_projection(camera: Array, rectification: Array, turn: Array, shift: Array) -> Array:
    return camera @ matrices(rectification @ turn, (rectification @ shift).reshape(1, 3))[0]


def _drives(root: Path) -> dict[str, Path]:
    """`root` holds dates, or is a date or a drive."""
    found = [root] if root.match("*_drive_*_sync") else sorted(root.glob("*_drive_*_sync"))
    found = found or sorted(root.glob("*/*_drive_*_sync"))
    if not found:
        raise UserError(
            f"data.root ({root}) should hold <date>/*_drive_*_sync, but has: {contents(root)}."
        )
    return {drive.name: drive for drive in found if drive.is_dir()}


def _drive_of(clip: Clip) -> str:
    return clip.name.rpartition("_")[0]


def _cameras(drive: Path) -> Iterator[Clip]:
    """Only the left one has depth."""
    calibration = drive.parent / "calib_cam_to_cam.txt"
    scans = {
        int(p.stem): p for p in drive.glob("velodyne_points/data/[0-9]*.bin") if p.stem.isdigit()
    }
    for camera, own_scans in (("02", scans), ("03", {})):
        paths = images_by_number(drive / f"image_{camera}" / "data")
        if not paths:
            continue
        shapes = {f"P_rect_{camera}": (3, 4), "R_rect_00": (3, 3)}
        projection, rectification = read_calibration(calibration, **shapes)
        frames = [
            Frame(path, n, n * _SECONDS_PER_FRAME, depth_path=own_scans.get(n))
            for n, path in sorted(paths.items())
        ]
        clip = clip_of(f"{drive.name}_{camera}", frames, projection[:, :3], calibration)
        if own_scans:
            laser = read_calibration(drive.parent / "calib_velo_to_cam.txt", R=(3, 3), T=(3, 1))
            to_image = laser_projection(projection, rectification, *laser)
            clip = replace(clip, read_depth=partial(_read_scan, to_image, clip.size))
            for path in own_scans.values():
                size = path.stat().st_size
                if not size or size % 16:
                    raise UserError(f"{path} is cut short. A scan should hold rows of 4 float32s.")
        yield clip


def _read_scan(projection: Array, size: tuple[int, int], path: Path) -> Array:
    return scan_depth(np.fromfile(path, "<f4").reshape(-1, 4), projection, size)


def _test_clips(clips: list[Clip], listed: dict[str, set[int]], source: str | None) -> list[Clip]:
    """The listed frames, or without a list, all that have a scan."""
    scanned = {
        _drive_of(c): {f.number for f in c.frames if f.depth_path} for c in clips if c.read_depth
    }
    for drive, numbers in listed.items():
        missing = numbers - scanned.get(drive, set())
        if missing:
            raise UserError(
                f"{source} lists frame {min(missing)} of {drive}, whose image or scan is missing."
            )
    chosen = listed or scanned
    return [
        replace(clip, scored=dict.fromkeys(sorted(chosen[_drive_of(clip)]), True))
        for clip in clips
        if clip.read_depth and chosen.get(_drive_of(clip))
    ]


def _split_by_scans(clips: list[Clip], root: str) -> Splits:
    """For a single drive. Scans go to validation and test in turn, and their frames are trained on.

    Validation also has a few frames that no training snippet contains.
    """
    splits: Splits = {"train": [], "validation": [], "test": []}
    for clip in clips:
        held = [f.number for f in clip.frames if f.number % _HELD_OUT_EVERY == _FIRST_HELD_OUT]
        splits["train"].append(clip.only(f for f in clip.frames if f.number not in held))
        scans = [frame.number for frame in clip.frames if frame.depth_path]
        for split, numbers, unseen in (("validation", scans[::2], held), ("test", scans[1::2], [])):
            if numbers:
                frames = [
                    f if f.number in numbers else f._replace(depth_path=None) for f in clip.frames
                ]
                scored = dict.fromkeys(numbers, False) | dict.fromkeys(unseen, True)
                in_order = dict(sorted(scored.items()))
                splits[split].append(replace(clip, frames=frames, scored=in_order))
    if not splits["test"]:
        raise UserError(f"data.holdout=scans needs two or more scans, and {root} has fewer.")
    return splits


def _stereo_pairs(clips: list[Clip]) -> Iterator[Clip]:
    """Each is a clip of two frames, left then right."""
    rights = {_drive_of(clip): clip for clip in clips if clip.name.endswith("_03")}
    for left in (clip for clip in clips if clip.name.endswith("_02") and _drive_of(clip) in rights):
        calibration = left.frames[0].path.parents[3] / "calib_cam_to_cam.txt"
        projections = read_calibration(calibration, P_rect_02=(3, 4), P_rect_03=(3, 4))
        centres = np.array([-np.linalg.solve(p[:, :3], p[:, 3]) for p in projections])
        poses = matrices(np.eye(3), centres)
        others = {frame.number: frame for frame in rights[_drive_of(left)].frames}
        for frame in (frame for frame in left.frames if frame.number in others):
            both = enumerate((frame, others[frame.number]))
            yield left.only(Frame(f.path, n, f.time, poses[n]) for n, f in both)
