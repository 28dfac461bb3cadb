"""Arrays in the cache: written a chunk at a time, and read a few rows at a time.

An entry is a file in which each row is followed by its checksum, and an index that gives their
shape. The index is written last, so an interrupted or truncated entry is never taken for whole.
"""

import logging
import mmap
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from filelock import FileLock

from normscope.data.cache import checksum, read_checked, require_room, unwritable, write_checked
from normscope.errors import UserError
from normscope.files import cache_dir, remove_partial_files
from normscope.interface import Array, Arrays

log = logging.getLogger(__name__)

SECONDS_BETWEEN_RECORDS = 5.0
_CHECKSUM_BYTES = 4
_RESIDENT_BYTES = 2**28  # A larger file gives its pages back after each read.
_LAYOUT = 3  # Another version of normscope may share the cache.


class Chunk(NamedTuple):
    """Rows to store, and optionally a JSON value to keep beside them."""

    rows: Array
    note: Any = None


class Filled(NamedTuple):
    """What an interrupted job has stored. It ends where one of its chunks ended."""

    rows: int
    notes: list[Any]


class _Mapped(NamedTuple):
    memory: mmap.mmap
    records: Array  # uint8 [rows, the bytes of a row and of its checksum]
    is_checked: Array  # By row.
    inode: int


class CachedRows:
    """A memory-mapped array, which one job computes if `key` is new while the others wait.

    `compute` takes what an interrupted job has `Filled`, and yields the remaining chunks. A row's
    checksum is tested when it is first taken, so that opening a large entry costs nothing.
    """

    def __init__(
        self,
        kind: str,
        key: str,
        compute: Callable[[Filled], Iterable[Chunk]],
        length: int | None = None,
    ) -> None:
        self._key, self._compute, self._length = key, compute, length
        self._folder = folder = cache_dir() / kind / f"{key}-{_LAYOUT}"
        self._rows_path, self._index_path = folder / "rows.bin", folder / "index.json"
        # The same two while they grow. This index says how much of the file is sound.
        self._new_rows, self._new_index = folder / "filling.rows", folder / "filling.json"
        self._open()

    def take(self, indices: Array) -> Array:
        if not self._are_whole(indices):
            log.warning("%s is damaged, so it is computed again.", self._rows_path)
            self._open(damaged_inode=self._mapped.inode)
            if not self._are_whole(indices):
                raise UserError(
                    f"{self._rows_path} does not keep what is written to it. Set NORMSCOPE_CACHE "
                    "to a folder on another disk."
                )
        mapped = self._mapped
        rows = mapped.records[np.ravel(indices), :-_CHECKSUM_BYTES].view(self._dtype)
        if len(mapped.memory) > _RESIDENT_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            mapped.memory.madvise(mmap.MADV_DONTNEED)  # The system's own file cache keeps them.
        return rows.reshape(np.shape(indices) + self.shape[1:])

    def _are_whole(self, indices: Array) -> bool:
        mapped, wanted = self._mapped, np.ravel(indices)
        new = wanted[~mapped.is_checked[wanted]] % len(mapped.records)
        for row in new.tolist():
            record = mapped.records[row].data
            if self._checksum(row, record[:-_CHECKSUM_BYTES]) != record[-_CHECKSUM_BYTES:]:
                return False
        mapped.is_checked[new] = True
        return True

    def _checksum(self, row: int, content: bytes | memoryview) -> bytes:
        return checksum(f"{self._key}/{row}", content).to_bytes(_CHECKSUM_BYTES)

    def _open(self, damaged_inode: int | None = None) -> None:
        try:
            index = self._read_index(damaged_inode)
            if index is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                with FileLock(self._folder / ".lock"):
                    index = self._read_index(damaged_inode) or self._write()
            with self._rows_path.open("rb") as file:
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                inode = os.fstat(file.fileno()).st_ino
        except OSError as error:
            raise unwritable(error) from None
        self.shape: tuple[int, ...] = tuple(index["shape"])
        self.notes: list[Any] = index["notes"]
        self._dtype = np.dtype(index["dtype"])
        records = np.frombuffer(memory, np.uint8).reshape(self.shape[0], -1)
        self._mapped = _Mapped(memory, records, np.zeros(len(records), bool), inode)

    def _read_index(self, damaged_inode: int | None) -> dict[str, Any] | None:
        """Another inode means that another job has mended the entry already."""
        index = read_checked(self._index_path, self._key)
        with suppress(FileNotFoundError):
            stat = self._rows_path.stat()
            if index and stat.st_size == index["bytes"] and stat.st_ino != damaged_inode:
                return index
        return None

    def _write(self) -> dict[str, Any]:
        """Returns the index. After an error, unlike a signal, nothing is left on disk."""
        remove_partial_files(self._folder)
        try:
            index = self._fill()
            self._new_rows.replace(self._rows_path)
        except Exception:
            self._new_rows.unlink(missing_ok=True)
            self._new_index.unlink(missing_ok=True)
            raise
        self._new_index.unlink(missing_ok=True)
        write_checked(self._index_path, self._key, index)
        return index

    def _fill(self) -> dict[str, Any]:
        with self._new_rows.open("ab") as file:
            index = read_checked(self._new_index, self._key)
            if not index or file.tell() < index["bytes"]:
                self._new_index.unlink(missing_ok=True)
                index = {"shape": [0], "bytes": 0, "notes": []}
            file.truncate(index["bytes"])
            count = first = index["shape"][0]
            recorded_at = time.monotonic()
            for rows, note in self._compute(Filled(count, list(index["notes"]))):
                if self._length and count == first:
                    require_room(self._folder, rows[0].nbytes * (self._length - count))
                for row in rows:
                    content = row.tobytes()
                    index["bytes"] += file.write(content + self._checksum(count, content))
                    count += 1
                index |= {"dtype": rows.dtype.name, "shape": [count, *rows.shape[1:]]}
                if note is not None:
                    index["notes"].append(note)
                if time.monotonic() - recorded_at >= SECONDS_BETWEEN_RECORDS:
                    file.flush()
                    os.fsync(file.fileno())
                    write_checked(self._new_index, self._key, index)
                    recorded_at = time.monotonic()
            file.flush()
            os.fsync(file.fileno())
        return index


def cached_arrays(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Arrays that are read whole, as one row under one checksum."""

    def as_row(filled: Filled) -> list[Chunk]:
        if filled.rows:
            return []
        return [Chunk(np.frombuffer(safetensors.numpy.save(compute()), np.uint8)[None])]

    return safetensors.numpy.load(CachedRows(kind, key, as_row).take(np.array([0])).tobytes())
