"""Telling clips from the depth maps, masks and the like that are stored beside them."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from normscope.data import accounting
from normscope.data.files_as_rows import UNREADABLE
from normscope.data.folders import image_files
from normscope.data.images import open_image

_MAP_WORD = re.compile(
    r"(depth|disparit(y|ie)|mask|label|segmentation|semantic|confidence)s?(maps?)?|normal(s|maps?)"
)
# These also name ordinary clips, as in walk_normal.mp4 and seg1.mp4.
_DOUBTFUL_WORDS = {"normal", "seg", "disp", "flow", "instance"}
_FILLERS = {
    *("map", "maps", "image", "images", "frames", "video", "raw", "gt", "vis", "optical", "to"),
    *("aligned", "registered", "color", "colour", "rgb", "colormap", "colorized", "colored"),
}


def maps_among(footage: Sequence[Path]) -> list[Path]:
    """The folders and videos that hold maps for the others."""
    frames = {path: image_files(path) if path.is_dir() else [] for path in footage}
    deep = {path for path, files in frames.items() if _has_deep_pixels(files)}
    words = {path: _words(path.name if path.is_dir() else path.stem) for path in footage}
    named = {path for path in footage if any(map(_MAP_WORD.fullmatch, words[path]))}
    plain = [path for path in footage if path not in deep and path not in named]
    if not plain:
        return sorted(deep) if deep != set(footage) else []

    def goes_with(path: Path, other: Path) -> bool:
        is_as_long = 0 < len(frames[path]) == len(frames[other])
        if path not in named:
            name = path.name.lower()
            return is_as_long and name in _DOUBTFUL_WORDS and not words[other] & _DOUBTFUL_WORDS
        own = {word for word in words[path] if not _MAP_WORD.fullmatch(word)} - _FILLERS
        return is_as_long or own <= words[other]

    return [p for p in footage if p in deep or any(goes_with(p, other) for other in plain)]


def without_maps(footage: Sequence[Path]) -> list[Path]:
    maps = maps_among(footage)
    for path in maps:
        files = image_files(path) if path.is_dir() else [path]
        name = f"{path}{os.sep}" if path.is_dir() else path
        reason = "of depth maps or masks (rename one that holds frames)"
        accounting.leave_out("clips", reason, [name], files)
    kept = [path for path in footage if path not in maps]
    remark_on_likely_maps(kept)
    return kept


def remark_on_likely_maps(footage: Sequence[Path]) -> None:
    deep = (path for path in footage if path.is_dir() and _has_deep_pixels(image_files(path)))
    accounting.remark("clips", "with one channel of over 8 bits, as depth maps have", deep)
    if len(footage) > 1:
        named = (path for path in footage if _is_named_so(path))
        accounting.remark("clips", "named like depth maps or masks", named)


def without_map_files(images: Sequence[Path]) -> list[Path]:
    """Of one folder's images, as in frame-1.color.png and frame-1.depth.png."""
    frames = [path for path in images if not _is_named_so(path)] or list(images)
    maps = sorted(set(images).difference(frames))
    accounting.leave_out("files", "named like depth maps or masks, among frames", maps)
    return frames


def _is_named_so(path: Path) -> bool:
    return any(map(_MAP_WORD.fullmatch, _words(path.stem)))


def _has_deep_pixels(files: Sequence[Path]) -> bool:
    """One channel of more than 8 bits, by the first file that can be read."""
    for path in files:
        with suppress(*UNREADABLE), open_image(path) as image:
            return image.mode.startswith(("I", "F"))
    return False


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))
