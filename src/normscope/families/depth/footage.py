"""Finding a folder's clips, and putting a clip's frames in order."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from normscope.data import accounting
from normscope.data.files_as_rows import UNREADABLE
from normscope.data.folders import contents, entries, image_files
from normscope.data.formats import VIDEO_SUFFIXES as VIDEO_SUFFIXES
from normscope.data.images import open_image
from normscope.errors import UserError, some_of
from normscope.families.depth.clips import Frame, numbered
from normscope.families.depth.video_files import video_frames as video_frames

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_MAP_WORD = re.compile(
    r"(depth|disp|disparit(y|ie)|normal|mask|label|seg|segmentation|semantic|instance|flow"
    r"|confidence)s?(maps?)?"
)
_FILLERS = {"map", "maps", "image", "images", "frames", "video", "raw", "gt", "vis", "optical"}


def footage_in(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    accounting.look_through(root)
    inside = [
        path
        for path in entries(root)
        if (image_files(path) if path.is_dir() else path.suffix.lower() in VIDEO_SUFFIXES)
    ]
    # A few loose images beside the videos are their thumbnails.
    if len(image_files(root)) > max(2, 2 * len(inside)):
        return [root]
    if not inside:
        raise UserError(
            f"data.root ({root}) should hold frames or videos, but has: {contents(root)}."
        )
    return inside


def maps_among(footage: Sequence[Path]) -> list[Path]:
    """The folders and videos that hold depth maps, masks or the like for the others."""
    frames = {path: image_files(path) if path.is_dir() else [] for path in footage}
    deep = {path for path, files in frames.items() if _has_deep_pixels(files)}
    words = {path: _words(path.name if path.is_dir() else path.stem) for path in footage}
    hinted = {path for path in footage if any(map(_MAP_WORD.fullmatch, words[path]))}
    plain = [path for path in footage if path not in deep and path not in hinted]
    if not plain:
        return sorted(deep) if deep != set(footage) else []

    def goes_with_another(path: Path) -> bool:
        """Unlike `normal_speed.mp4`, which is a clip of its own."""
        own = {word for word in words[path] if not _MAP_WORD.fullmatch(word)} - _FILLERS
        return not own or any(
            own <= words[other] or 0 < len(frames[path]) == len(frames[other]) for other in plain
        )

    return [
        path for path in footage if path in deep or (path in hinted and goes_with_another(path))
    ]


def leave_out_maps(maps: Sequence[Path]) -> None:
    for path in maps:
        files = image_files(path) if path.is_dir() else [path]
        name = f"{path}{os.sep}" if path.is_dir() else path
        accounting.leave_out("clips", "of depth maps or masks, not of frames", [name], files)


def _has_deep_pixels(files: Sequence[Path]) -> bool:
    """One channel of more than 8 bits, by the first file that can be read."""
    for path in files:
        with suppress(*UNREADABLE), open_image(path) as image:
            return image.mode.startswith(("I", "F"))
    return False


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))


def numbered_frames(paths: Sequence[Path], *, one_rate: bool = False) -> list[Frame]:
    """Names differ only in their numbers. If just one of those varies, it tells the gaps."""
    folder = paths[0].parent
    patterns = {_NUMBER.sub("#", path.stem).casefold(): path.name for path in reversed(paths)}
    if len(patterns) > 1:
        raise UserError(
            f"{folder} has frames that are named in several ways: {some_of(patterns.values())}. "
            "Give each clip a folder of its own, with nothing but its numbered frames."
        )
    numbers = np.array([_NUMBER.findall(path.stem) for path in paths], float)
    varying = numbers[:, np.ptp(numbers, axis=0) > 0]
    if varying.shape[1] > 1:
        log.warning("Several numbers vary in the names in %s, so gaps cannot be told.", folder)
    times = varying[:, 0].tolist() if varying.shape[1] == 1 else list(range(len(paths)))
    # Sorted again as decimals: 1.25 comes before 1.5, though 25 is more than 5.
    timed = sorted(zip(times, paths, strict=True))
    for (time, first), (later, second) in pairwise(timed):
        if time == later:
            raise UserError(f"{folder} has both {first.name} and {second.name}. Keep one.")
    numbering = zip(timed, numbered(sorted(times), one_rate=one_rate), strict=True)
    return [Frame(path, number, time) for (time, path), number in numbering]
