"""Files that each decode to one array of a common shape."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from normscope.data.cache import CachedRows, Chunk, digest
from normscope.errors import UserError, some_of
from normscope.interface import Array

log = logging.getLogger(__name__)

_DECODED_AT_ONCE = 64


class FileRows:
    """`read` runs once per file into the cache, or, unless `cached`, whenever a row is taken.

    `key` holds, as JSON values, the files' digest and whatever else the rows depend on. `read`
    raises ValueError with the reason for a file that it refuses.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        read: Callable[[Path], Array],
        key: Sequence[object],
        what: str,
        *,
        cached: bool = True,
    ) -> None:
        self._paths, self._read, self._what = paths, read, what
        self.key = digest(*key)
        self._rows = CachedRows("images", self.key, self._fill, len(paths)) if cached else None

    def __len__(self) -> int:
        return len(self._paths)

    def take(self, indices: Array) -> Array:
        if self._rows is not None:
            return self._rows.take(indices)
        rows = np.concatenate(list(self._decode([self._paths[index] for index in indices.flat])))
        return rows.reshape(*indices.shape, *rows.shape[1:])

    def _fill(self) -> Iterator[Chunk]:
        log.info("Decoding %d %s, once.", len(self._paths), self._what)
        return map(Chunk, self._decode(self._paths))

    def _decode(self, paths: Sequence[Path]) -> Iterator[Array]:
        """Goes through all files before it fails, so that one message lists every bad one."""
        refused: list[str] = []

        def read(path: Path) -> Array | None:
            try:
                return self._read(path)
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                refused.append(f"{path} ({str(error).split(' file ')[0]})")
                return None

        with ThreadPoolExecutor() as pool:
            for start in range(0, len(paths), _DECODED_AT_ONCE):
                rows = list(pool.map(read, paths[start : start + _DECODED_AT_ONCE]))
                if not refused:
                    yield np.stack([row for row in rows if row is not None])
        if refused:
            listed = some_of(sorted(refused))
            raise UserError(
                f"{len(refused)} of {len(paths)} {self._what} cannot be read: {listed}."
            )
