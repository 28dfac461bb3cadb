"""Arrays and folders that are computed once and then read from disk, by any number of jobs.

A damaged entry is never served. It is computed again.
"""

import logging
import mmap
import os
import shutil
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from filelock import FileLock

from normscope.data.cache_fill import Chunk as Chunk
from normscope.data.cache_fill import Fill
from normscope.data.cache_fill import require_room as require_room
from normscope.data.memos import digest as digest
from normscope.data.memos import read_checked, write_checked
from normscope.errors import UserError
from normscope.files import DISK_FULL, remove_partial_files
from normscope.files import cache_dir as cache_dir
from normscope.interface import Array, Arrays

log = logging.getLogger(__name__)

_RESIDENT_BYTES = 2**28  # A larger file gives its pages back after each read.
_LAYOUT = 2  # Of an entry of rows. Another version of normscope may share the cache.


class _Mapped(NamedTuple):
    memory: mmap.mmap
    rows: Array
    checksums: Array
    is_checked: Array  # By row.
    inode: int


class CachedRows:
    """A memory-mapped array. `compute` yields its chunks, and runs only if `key` is new.

    One job computes while the others wait. The index is written last, so an interrupted or
    truncated entry is never taken for whole. A row's checksum is tested when it is first taken,
    so that opening a large entry costs nothing. If it `continues`, `compute` takes what an
    interrupted job has `Filled`, and yields only the rest.
    """

    def __init__(
        self,
        kind: str,
        key: str,
        compute: Callable[..., Iterable[Chunk]],
        length: int | None = None,
        *,
        continues: bool = False,
    ) -> None:
        self._continues = continues
        self._key, self._compute, self._length = key, compute, length
        self._folder = cache_dir() / kind / f"{key}-{_LAYOUT}"
        self._rows_path, self._index_path = self._folder / "rows.bin", self._folder / "index.json"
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
        rows = mapped.rows[indices]
        if len(mapped.memory) > _RESIDENT_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            mapped.memory.madvise(mmap.MADV_DONTNEED)  # The system's own file cache keeps them.
        return rows

    def _are_whole(self, indices: Array) -> bool:
        mapped, wanted = self._mapped, np.ravel(indices)
        new = wanted[~mapped.is_checked[wanted]] % len(mapped.rows)
        for row in new.tolist():
            if self._checksum(mapped.rows[row : row + 1], row) != mapped.checksums[row]:
                return False
        mapped.is_checked[new] = True
        return True

    def _checksum(self, values: Array, row: int) -> int:
        """Also of the key and the place, so that a row of another entry does not pass."""
        return zlib.crc32(
            np.ascontiguousarray(values).data, zlib.crc32(f"{self._key}{row}".encode())
        )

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
            raise _unwritable(error) from None
        self.shape: tuple[int, ...] = tuple(index["shape"])
        self.notes: list[Any] = index["notes"]
        rows = np.frombuffer(memory, index["dtype"], int(np.prod(self.shape))).reshape(self.shape)
        checksums = np.frombuffer(memory, "<u4", offset=rows.nbytes)  # They follow the rows.
        self._mapped = _Mapped(memory, rows, checksums, np.zeros(len(rows), bool), inode)

    def _read_index(self, damaged_inode: int | None) -> dict[str, Any] | None:
        """Another inode means that another job has mended the entry already."""
        index = read_checked(self._index_path, self._key)
        with suppress(FileNotFoundError):
            stat = self._rows_path.stat()
            if index and stat.st_size == index["bytes"] and stat.st_ino != damaged_inode:
                return index
        return None

    def _write(self) -> dict[str, Any]:
        remove_partial_files(self._folder)
        fill = Fill(self._folder, self._key, self._checksum)
        if not self._continues:
            fill.discard()
        compute = self._compute if self._continues else lambda filled: self._compute()
        index = fill.write(self._rows_path, compute, self._length)
        write_checked(self._index_path, self._key, index)
        return index


def cached_arrays(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Arrays that are read whole, as one row under one checksum."""

    def as_row() -> list[Chunk]:
        return [Chunk(np.frombuffer(safetensors.numpy.save(compute()), np.uint8)[None])]

    return safetensors.numpy.load(CachedRows(kind, key, as_row).take(np.array([0])).tobytes())


def cached_folder(place: Path, fill: Callable[[Path], None], *, by_content: bool = False) -> Path:
    """The cache's folder `place`. `fill` writes it if it is new, or has changed since.

    It appears only when whole. An error in reading what `fill` copies from is left to the caller.
    A change shows in the files' sizes and times or, `by_content`, in their checksums.
    """
    folder = cache_dir() / place
    scratch, record = (folder.with_name(f".{folder.name}.{end}") for end in ("partial", "json"))

    def is_whole() -> bool:
        return folder.is_dir() and read_checked(record, folder.name) == _listing_digest(
            folder, by_content
        )

    if is_whole():
        return folder
    is_filling = False
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not is_whole():
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                is_filling = True
                fill(scratch)
                is_filling = False
                write_checked(record, folder.name, _listing_digest(scratch, by_content))
                shutil.rmtree(folder, ignore_errors=True)
                scratch.rename(folder)
    except OSError as error:
        if is_filling and error.errno not in DISK_FULL:
            raise
        raise _unwritable(error) from None
    return folder


def _listing_digest(folder: Path, by_content: bool) -> str:
    listing = []
    for parent, _, names in os.walk(folder):
        below = parent.removeprefix(str(folder))
        for name in names:
            with suppress(FileNotFoundError):  # Another job is mending the folder.
                stat = os.lstat(f"{parent}/{name}")
                mark = (
                    zlib.crc32(Path(parent, name).read_bytes()) if by_content else stat.st_ctime_ns
                )
                listing.append((below, name, stat.st_size, mark))
    return digest(sorted(listing))


def _unwritable(error: OSError) -> UserError:
    return UserError(
        f"The cache in {cache_dir()} cannot be written: {error}. "
        "Set NORMSCOPE_CACHE to another folder."
    )
