"""TUM RGB-D: colour, depth and motion capture, each with time stamps of its own."""

import logging
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.files_as_rows import bad_files
from normscope.data.folders import contents, finder
from normscope.data.images import OTHER_ASPECT, first_size, have_one_aspect, open_image
from normscope.data.text import read_text
from normscope.errors import UserError
from normscope.families.depth.clips import Clip, Frame, numbered, remark_on_gaps
from normscope.families.depth.datasets.cameras import Intrinsics, camera_for, framing_of
from normscope.families.depth.datasets.numbers import LARGEST, content_lines, numbers_in, read_rows
from normscope.families.depth.geometry.trajectories import associate, from_tum_rows
from normscope.families.depth.source import ClipData
from normscope.families.depth.splits import divided
from normscope.families.depth.still_frames import moving_parts
from normscope.interface import Array

log = logging.getLogger(__name__)

# Without distortion: the benchmark's authors advise against undistorting its registered frames.
_CAMERAS = {
    "freiburg1": (517.3, 516.5, 318.6, 255.3),
    "freiburg2": (520.9, 521.0, 325.1, 249.7),
    "freiburg3": (535.4, 539.2, 320.1, 247.6),
}
_GENERIC_CAMERA = (525, 525, 319.5, 239.5)
_TOLERANCE, UNITS_PER_METRE = 0.02, 5000


def load(
    *,
    root: str,
    intrinsics: Intrinsics,
    validation_fraction: float,
    test_fraction: float,
    plain_reading: bool = False,
    undistort: bool = True,
    skip_still: bool = True,
    **options: Any,
) -> ClipData:
    lists = sorted(Path(root).glob("rgb.txt")) or sorted(Path(root).glob("*/rgb.txt"))
    if not lists:
        raise UserError(f"data.root ({root}) should hold rgb.txt, but has: {contents(Path(root))}.")
    accounting.look_through(Path(root))
    depth_lists = filter(Path.is_file, (path.with_name("depth.txt") for path in lists))
    depths = [file for path in depth_lists for file in read_stream(path)[1]]
    skip_bad = options.get("skip_bad_images", False)
    bad = bad_files(depths, read_depth, "depth images", skip_bad=skip_bad)
    clips = [
        read_sequence(path.parent, intrinsics, set(bad), plain_reading, undistort) for path in lists
    ]
    clips = moving_parts(clips, options, skip_still=skip_still and test_fraction < 1)
    return ClipData(divided(clips, validation_fraction, test_fraction), skipped=bad, **options)


def read_sequence(
    folder: Path,
    intrinsics: Intrinsics,
    bad: Container[Path] = (),
    one_rate: bool = False,
    undistort: bool = True,
) -> Clip:
    times, paths = read_stream(folder / "rgb.txt")
    depths: dict[int, Path] = {}
    poses: dict[int, Array] = {}
    if (folder / "depth.txt").is_file():
        depth_times, files = read_stream(folder / "depth.txt")
        matches = associate(times, depth_times, _TOLERANCE)
        depths = {a: files[b] for a, b in matches if files[b] not in bad}
        unmatched = sorted(set(files).difference(depths.values()))
        accounting.leave_out("files", f"of depth, over {_TOLERANCE} s from any frame", unmatched)
    path = folder / "groundtruth.txt"
    if path.is_file():
        pose_times, tracked = read_poses(path)
        poses = {a: tracked[b] for a, b in associate(times, pose_times, _TOLERANCE)}
        unposed = (file for n, file in enumerate(paths) if n not in poses)
        accounting.remark("frames", f"over {_TOLERANCE} s from any true pose", unposed)
    if depths and not have_one_aspect(first_size(paths), first_size(list(depths.values()))):
        accounting.remark("targets", OTHER_ASPECT, list(depths.values()))
    frames = [
        Frame(paths[n], number, times[n], poses.get(n), depths.get(n))
        for n, number in enumerate(numbered(times.tolist(), one_rate=one_rate))
    ]
    framing, origin = framing_of(paths), "data.intrinsics"
    if not intrinsics:
        intrinsics, origin = _named_camera(folder), "TUM's camera (see data.intrinsics)"
    matrix, lens = camera_for(intrinsics, framing, origin, undistort=undistort)
    remark_on_gaps(folder.name, frames)
    return Clip(folder.name, frames, framing.size, matrix, read_depth, undistortion=lens)


def _named_camera(folder: Path) -> Intrinsics:
    """The lists' comments name the recording, and so the camera."""
    named = re.search(r"freiburg[123]", folder.name + read_text(folder / "rgb.txt")[:500])
    if named:
        return _CAMERAS[named[0]]
    log.warning("%s names no known camera, so a generic one is used. See data.intrinsics.", folder)
    return _GENERIC_CAMERA


def read_poses(path: Path) -> tuple[Array, Array]:
    """Times, and the camera-to-world matrix at each."""
    rows = read_rows(path, 8, largest=LARGEST)
    wrong = np.flatnonzero(np.abs(np.linalg.norm(rows[:, 4:], axis=-1) - 1) > 0.01)
    if len(wrong):
        raise UserError(f"{path}: the pose at {rows[wrong[0], 0]} should end in a unit quaternion.")
    return rows[:, 0], from_tum_rows(rows)


def read_stream(path: Path) -> tuple[Array, list[Path]]:
    """Times in order, and their files."""
    files: dict[float, Path] = {}
    find = finder(path.parent)
    for number, line in content_lines(path):
        time, name = [*re.split(r"[\s,;]+", line, maxsplit=1), ""][:2]
        where = f"{path}, line {number}"
        name = name.strip('" ,;\t')
        if not name:
            raise UserError(f"{where} is {line!r}, but should be a time and a file.")
        file = find(name)
        if files.setdefault(numbers_in(time, [1], f"{where}: the time")[0], file) != file:
            raise UserError(f"{where}: another file has the time {time} too. Was it rounded?")
    if not files:
        raise UserError(f"{path} is empty, but should list times and files.")
    return np.array(sorted(files)), [files[time] for time in sorted(files)]


def read_depth(path: Path) -> Array:
    with open_image(path) as image:
        if not image.mode.startswith("I"):
            raise ValueError(f"should be a 16-bit depth image, but its mode is {image.mode}")
        return np.asarray(image) / UNITS_PER_METRE
