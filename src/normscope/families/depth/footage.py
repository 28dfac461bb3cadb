"""Finding a folder's clips, and putting a clip's frames in order."""

import logging
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from normscope.data import accounting
from normscope.data.folders import contents, entries, image_files
from normscope.data.formats import VIDEO_SUFFIXES
from normscope.errors import UserError, some_of
from normscope.families.depth.clips import Frame, numbered

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")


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


def images_by_number(folder: Path) -> dict[int, Path]:
    """Those whose whole name is a number, as in KITTI. A missing folder has none."""
    paths = image_files(folder) if folder.is_dir() else []
    return {int(path.stem): path for path in paths if path.stem.isdigit()}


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
