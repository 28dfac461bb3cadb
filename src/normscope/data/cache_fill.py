"""Writing a cache entry's rows, so that a job can go on where an interrupted one stopped."""

import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from normscope.data.memos import read_checked, write_checked
from normscope.errors import UserError
from normscope.files import cache_dir
from normscope.interface import Array

SECONDS_BETWEEN_RECORDS = 5.0


class Chunk(NamedTuple):
    """Rows to store, and optionally a JSON value to keep beside them."""

    rows: Array
    note: Any = None


class Filled(NamedTuple):
    """What an interrupted job has stored. It ends where one of its chunks ended."""

    rows: int
    notes: list[Any]


class Fill:
    """The rows and their checksums grow in two files. A record says how much of them is sound.

    The caller holds the entry's lock.
    """

    def __init__(self, folder: Path, key: str, checksum: Callable[[Array, int], int]) -> None:
        self._key, self._checksum = key, checksum
        self._rows, self._checksums, self._record = (
            folder / f"filling.{end}" for end in ("rows", "checksums", "json")
        )

    def write(
        self, target: Path, compute: Callable[[Filled], Iterable[Chunk]], length: int | None
    ) -> dict[str, Any]:
        """Returns the entry's index. After an error, unlike a signal, nothing is left on disk."""
        try:
            index = self._append_all(compute, length)
            with self._rows.open("ab") as file:
                file.write(self._checksums.read_bytes())
                index["bytes"] = file.tell()
                file.flush()
                os.fsync(file.fileno())
            self._rows.replace(target)
        except Exception:
            self.discard()
            raise
        self.discard()
        return index

    def discard(self) -> None:
        for path in (self._record, self._rows, self._checksums):
            path.unlink(missing_ok=True)

    def _append_all(
        self, compute: Callable[[Filled], Iterable[Chunk]], length: int | None
    ) -> dict[str, Any]:
        index, recorded_at = self._sound_part(), time.monotonic()
        count = first = index["shape"][0]
        with self._rows.open("ab") as file, self._checksums.open("ab") as checksums:
            file.truncate(index["bytes"])
            checksums.truncate(4 * count)
            for rows, note in compute(Filled(count, list(index["notes"]))):
                if length and count == first:
                    require_room(self._rows.parent, rows[0].nbytes * (length - count))
                file.write(rows.tobytes())
                for row in range(len(rows)):
                    checksum = self._checksum(rows[row : row + 1], count + row)
                    checksums.write(checksum.to_bytes(4, "little"))
                count += len(rows)
                index |= {"dtype": rows.dtype.name, "shape": [count, *rows.shape[1:]]}
                index["bytes"] += rows.nbytes
                if note is not None:
                    index["notes"].append(note)
                if time.monotonic() - recorded_at >= SECONDS_BETWEEN_RECORDS:
                    for each in (file, checksums):
                        each.flush()
                        os.fsync(each.fileno())
                    write_checked(self._record, self._key, index)
                    recorded_at = time.monotonic()
        return index

    def _sound_part(self) -> dict[str, Any]:
        index = read_checked(self._record, self._key)
        sizes = [p.stat().st_size if p.exists() else 0 for p in (self._rows, self._checksums)]
        if index and sizes[0] >= index["bytes"] and sizes[1] >= 4 * index["shape"][0]:
            return index
        self.discard()
        return {"shape": [0], "bytes": 0, "notes": []}


def require_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise UserError(
            f"The cache in {cache_dir()} needs {size / 1e9:.1f} GB more, and its disk has "
            f"{free / 1e9:.1f} GB free. Set NORMSCOPE_CACHE, or lower data.image_size."
        )
