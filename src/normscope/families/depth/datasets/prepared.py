"""SfMLearner's prepared snippets: the frames side by side in one image, and a camera file."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.files_as_rows import bad_files
from normscope.data.folders import contents, finder
from normscope.data.images import read_image, size_on_disk
from normscope.errors import UserError
from normscope.families.depth.clips import Clip, Frame
from normscope.families.depth.datasets.numbers import content_lines, numbers_in, words_of
from normscope.families.depth.geometry.intrinsics import is_centred, require_pixels
from normscope.families.depth.source import ClipData
from normscope.families.depth.splits import divided
from normscope.families.depth.still_frames import moving_parts


def load(
    *,
    root: str,
    validation_fraction: float,
    test_fraction: float,
    skip_still: bool = True,
    **options: Any,
) -> ClipData:
    """val.txt shares frames with train.txt, so both are pooled and split again by drive."""
    lists = [path for path in (Path(root, "train.txt"), Path(root, "val.txt")) if path.is_file()]
    if not lists:
        raise UserError(
            f"data.root ({root}) should hold train.txt, but has: {contents(Path(root))}."
        )
    if options["frame_step"] != 1:
        raise UserError("data.frame_step should be 1, because prepared snippets are fixed.")
    paths = sorted({snippet for path in lists for snippet in read_list(path)})
    if not paths:
        raise UserError(f"{lists[0]} is empty, but should list a folder and a snippet per line.")
    accounting.look_through(Path(root))
    skip_bad = options.get("skip_bad_images", False)
    bad = set(bad_files(paths, size_on_disk, "snippets", skip_bad=skip_bad))
    clips = [_clip(path, options["snippet_length"]) for path in paths if path not in bad]
    clips = moving_parts(clips, options, skip_still=skip_still and test_fraction < 1)
    drives = {_drive_of(clip) for clip in clips}
    # Validation comes first: with few drives, fewer splits are better than shared frames.
    fractions = (validation_fraction * (len(drives) > 1), test_fraction * (len(drives) > 2))
    validation, test = (0, 1) if test_fraction == 1 else fractions
    return ClipData(divided(clips, validation, test, _drive_of), skipped=sorted(bad), **options)


def read_list(path: Path) -> list[Path]:
    snippets, find = [], finder(path.parent)
    for number, line in content_lines(path):
        *folder, name = words_of(line) or [""]
        snippet = find(f"{' '.join(folder) or '.'}/{name}.jpg")
        if not os.path.isdir(snippet.parent):  # noqa: PTH112 - Path.is_dir raises on a long name.
            raise UserError(f"{path}, line {number} is {line!r}, but {snippet} does not exist.")
        snippets.append(snippet)
    return snippets


def _drive_of(clip: Clip) -> str:
    return clip.name.removesuffix("_sync_02").removesuffix("_sync_03")


def _clip(path: Path, length: int) -> Clip:
    camera = path.with_name(f"{path.stem}_cam.txt")
    text = ", ".join(line for _, line in content_lines(camera))
    matrix, (height, width) = numbers_in(text, [9], str(camera)).reshape(3, 3), size_on_disk(path)
    if width % length:
        raise UserError(
            f"{path} is {width} wide, which is not data.snippet_length={length} frames."
        )
    fitting = [
        n for n in (3, 5, 7, 9) if not width % n and is_centred(matrix, (height, width // n))
    ]
    if fitting and length not in fitting and _change(path, fitting[0]) < _change(path, length):
        raise UserError(
            f"With data.snippet_length={length}, {camera} has cx={matrix[0, 2]:g}, far from the "
            f"middle of a frame. That fits data.snippet_length={fitting[0]}."
        )
    size = (height, width // length)
    require_pixels(matrix, size, f"With data.snippet_length={length}, {camera}")
    frames = [Frame(path, tile, tile, tile=tile) for tile in range(length)]
    return Clip(path.parent.name, frames, size, matrix, tiles=length)


def _change(path: Path, length: int) -> float:
    """From tile to tile. It is least when each is a whole frame, whatever the camera's centre."""
    tiles = np.split(read_image(path, (32, 32 * length)).astype(float), length, axis=1)
    return float(np.abs(np.diff(tiles, axis=0)).mean())
