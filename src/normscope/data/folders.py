"""Listing and walking folders, also those in a zip file."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from normscope.data import accounting
from normscope.data.archives import unpacked
from normscope.data.formats import IMAGE_SUFFIXES, is_litter
from normscope.errors import UserError, some_of


def natural_key(name: str | Path) -> tuple[list[int | str], str]:
    """Sorts frame2 before frame10."""
    parts = re.split(r"([0-9]+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def names_in(folder: Path) -> list[str]:
    """In any order, without what file managers leave behind."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 - Names are much cheaper than paths.
    except OSError as error:
        raise UserError(f"{folder} cannot be listed: {error.strerror}.") from None
    return [name for name in names if not is_litter(name)]


def entries(folder: Path) -> list[Path]:
    """In natural order."""
    return [folder / name for name in sorted(names_in(folder), key=natural_key)]


def walk(folder: Path, descends: Callable[[Path], bool] = lambda folder: True) -> Iterator[Path]:
    """Every file and folder below `folder`, each folder before its content.

    Only folders for which `descends` holds are entered. A link back up is passed over.
    """

    def below(parent: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        for path in entries(parent):
            if not path.is_dir():
                yield path
            elif not any(real.is_relative_to(path.resolve()) for real in above):
                yield path
                if descends(path):
                    yield from below(path, (*above, path.resolve()))

    return below(folder, (folder.resolve(),))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def image_files(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def contents(folder: Path) -> str:
    """For a message about what a folder holds instead of what was wanted."""
    return some_of(path.name for path in entries(folder)) or "nothing"


def as_folder(path: Path) -> Path:
    """A folder itself, or a zip file unpacked into the cache, past folders that only wrap."""
    folder = path if path.is_dir() else unpacked(path)
    inside = entries(folder)
    while len(inside) == 1 and inside[0].is_dir() and subfolders(inside[0]):
        folder, inside = inside[0], entries(inside[0])
    accounting.look_through(folder)
    return folder


def finder(folder: Path) -> Callable[[str], Path]:
    """Finds the paths that a list gives relative to `folder`, as any system would have.

    Windows writes backslashes, it and macOS ignore letter case, and macOS stores accents as
    separate marks. A name that matches no file, or several, is returned as it is.
    """

    @cache
    def by_loose_name(parent: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        if os.path.isdir(parent):  # noqa: PTH112
            for path in entries(parent):
                found.setdefault(_loose(path.name), []).append(path)
        return found

    def find(name: str) -> Path:
        plain = folder / name.replace("\\", "/")
        if os.path.exists(plain):  # noqa: PTH110 - Path.exists raises on a very long name.
            return plain
        path = Path(plain.anchor)
        for part in plain.relative_to(path).parts:
            exists = os.path.exists(path / part)  # noqa: PTH110
            alike = [path / part] if exists else by_loose_name(path).get(_loose(part), [])
            if len(alike) != 1:
                return plain
            path = alike[0]
        return path

    return find


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
