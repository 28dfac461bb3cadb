"""Listing the images in a folder or a zip file."""

import logging
import os
import re
import zipfile
import zlib
from pathlib import Path

from normscope.data.cache import cached_folder
from normscope.data.fingerprints import content_digest
from normscope.errors import UserError, some_of

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp", ".jfif", ".avif"),
)


def natural_key(name: str | Path) -> tuple[list[int | str], str]:
    """Sorts frame2 before frame10."""
    parts = re.split(r"([0-9]+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def entries(folder: Path) -> list[Path]:
    """In natural order, without what file managers leave behind."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 - Sorting names is faster than sorting paths.
    except OSError as error:
        raise UserError(f"{folder} cannot be listed: {error.strerror}.") from None
    kept = [name for name in names if not name.startswith(".") and name != "__MACOSX"]
    return [folder / name for name in sorted(kept, key=natural_key)]


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def image_files(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def contents(folder: Path) -> str:
    """For a message about what a folder holds instead of what was wanted."""
    return some_of(path.name for path in entries(folder)) or "nothing"


def as_folder(path: Path) -> Path:
    """A folder itself, or a zip file unpacked into the cache, past folders that only wrap."""
    folder = path if path.is_dir() else _unpacked(path)
    while len(inside := entries(folder)) == 1 and inside[0].is_dir() and subfolders(inside[0]):
        folder = inside[0]
    return folder


def _unpacked(archive: Path) -> Path:
    def unpack(folder: Path) -> None:
        log.info("Unpacking %s, once.", archive)
        try:
            with zipfile.ZipFile(archive) as opened:
                opened.extractall(folder)  # It drops `..` and leading slashes from the names.
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise UserError(f"{archive} should be a folder or a whole zip file: {error}.") from None

    return cached_folder(Path("archives", content_digest([archive])), unpack)
