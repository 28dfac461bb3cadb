"""Arrays that are computed once and then read from disk, by any number of jobs."""

import hashlib
import json
import logging
import mmap
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from normscope.errors import UserError
from normscope.files import cache_dir as cache_dir
from normscope.files import remove_partial_files, replacing, write_json
from normscope.interface import Array

log = logging.getLogger(__name__)

_RESIDENT_BYTES = 2**28  # A larger file gives its pages back after each read.


def digest(*parts: Any) -> str:
    """A short key for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Chunk(NamedTuple):
    """Rows to store, and optionally a JSON value to keep beside them."""

    rows: Array
    note: Any = None


class CachedRows:
    """A memory-mapped array. `compute` yields its chunks, and runs only if `key` is new.

    One job computes while the others wait. The index is written last, so an interrupted or
    truncated entry is never taken for whole.
    """

    def __init__(
        self, kind: str, key: str, compute: Callable[[], Iterable[Chunk]], length: int | None = None
    ) -> None:
        folder = cache_dir() / kind / key
        self._rows_path, self._index_path = folder / "rows.bin", folder / "index.json"
        try:
            index = self._read_index()
            if index is None:
                folder.mkdir(parents=True, exist_ok=True)
                with FileLock(folder / ".lock"):
                    index = self._read_index() or self._write(compute(), length)
            with self._rows_path.open("rb") as file:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise _unwritable(error) from None
        self._array = np.frombuffer(self._map, index["dtype"]).reshape(index["shape"])
        self.shape: tuple[int, ...] = self._array.shape
        self.notes: list[Any] = index["notes"]

    def take(self, indices: Array) -> Array:
        rows = self._array[indices]
        if len(self._map) > _RESIDENT_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)  # The system's own file cache keeps them.
        return rows

    def _read_index(self) -> dict[str, Any] | None:
        try:
            index = json.loads(self._index_path.read_text(encoding="utf-8"))
            return index if self._rows_path.stat().st_size == index["bytes"] else None
        except (FileNotFoundError, ValueError, KeyError):
            return None

    def _write(self, chunks: Iterable[Chunk], length: int | None) -> dict[str, Any]:
        remove_partial_files(self._rows_path.parent)
        count, notes = 0, []
        with replacing(self._rows_path) as scratch, scratch.open("wb") as file:
            for rows, note in chunks:
                if length and not count:
                    require_room(scratch.parent, rows[0].nbytes * length)
                file.write(rows.tobytes())
                count += len(rows)
                if note is not None:
                    notes.append(note)
            size = file.tell()
        shape = [count, *rows.shape[1:]]
        index = {"dtype": rows.dtype.name, "shape": shape, "bytes": size, "notes": notes}
        write_json(self._index_path, index)
        return index


def cached_folder(place: Path, fill: Callable[[Path], None]) -> Path:
    """The cache's folder `place`. If it is new, `fill` writes it. It appears only when whole."""
    folder = cache_dir() / place
    scratch = folder.with_name(f".{folder.name}.partial")
    try:
        if not folder.is_dir():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f".{folder.name}.lock")):
                if not folder.is_dir():
                    shutil.rmtree(scratch, ignore_errors=True)
                    scratch.mkdir()
                    fill(scratch)
                    scratch.rename(folder)
    except OSError as error:
        raise _unwritable(error) from None
    return folder


def _unwritable(error: OSError) -> UserError:
    return UserError(
        f"The cache in {cache_dir()} cannot be written: {error}. "
        "Set NORMSCOPE_CACHE to another folder."
    )


def require_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise UserError(
            f"The cache in {cache_dir()} needs {size / 1e9:.1f} GB more, and its disk has "
            f"{free / 1e9:.1f} GB free. Set NORMSCOPE_CACHE, or lower data.image_size."
        )
