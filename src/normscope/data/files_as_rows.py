"""Files that each decode to one array of a common shape."""

import json
import logging
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from normscope.data.cache import CachedRows, Chunk, cache_dir, digest
from normscope.data.fingerprints import is_file
from normscope.errors import UserError, some_of
from normscope.files import write_json, write_text
from normscope.interface import Array

log = logging.getLogger(__name__)

UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, struct.error)
_DECODED_AT_ONCE = 64
_LISTED = 12
_MISSING = "missing"
_OPTION = "data.skip_bad_images=true"

Reader = Callable[[Path], Array]
Refusals = dict[int, str]  # The reason, by row.


class FileRows:
    """`read` runs once per file into the cache, or, unless `cached`, whenever a row is taken.

    `key` holds, as JSON values, the files' digest and whatever else the rows depend on. `read`
    raises ValueError with the reason for a file that it refuses. Refused files are an error,
    unless `skip_bad`: then `skipped` has them by row, and the caller must not use those rows.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        read: Reader,
        key: Sequence[object],
        what: str,
        *,
        cached: bool = True,
        skip_bad: bool = False,
    ) -> None:
        self._paths, self._read, self._what, self._skip_bad = paths, read, what, skip_bad
        self.key = digest(*key)
        self._rows = CachedRows("images", self.key, self._fill, len(paths)) if cached else None
        notes = self._rows.notes if self._rows else self._checked()
        refusals = {row: reason for note in notes for row, reason in note}
        self.skipped = _settle(paths, refusals, what, skip_bad)

    def __len__(self) -> int:
        return len(self._paths)

    def take(self, indices: Array) -> Array:
        if self._rows is not None:
            return self._rows.take(indices)
        paths = [self._paths[index] for index in indices.flat]
        chunks = list(_decode_all(paths, self._read))
        refused = _refusals(chunks).items()
        new = {i: why for i, why in refused if indices.flat[i] not in self.skipped}
        if new:
            raise UserError(_described(paths, new, self._what))
        rows = self._filled([row for chunk, _ in chunks for row in chunk])
        return rows.reshape(*indices.shape, *rows.shape[1:])

    def _filled(self, rows: Sequence[Array | None]) -> Array:
        return np.stack([self._blank if row is None else row for row in rows])

    @cached_property
    def _blank(self) -> Array:
        """Stands in for a skipped file, so that the others keep their rows."""
        for path in self._paths:
            with suppress(*UNREADABLE, UserError):
                return np.zeros_like(self._read(path))
        refusals = _refusals(list(_decode_all(self._paths, self._read)))
        raise UserError(_described(self._paths, refusals, self._what))

    def _fill(self) -> Iterator[Chunk]:
        """Goes through all files before it fails, so that one message lists every bad one."""
        log.info("Decoding %d %s, once.", len(self._paths), self._what)
        refusals: Refusals = {}
        for rows, refused in _decode_all(self._paths, self._read):
            refusals |= refused
            if self._skip_bad or not refusals:
                yield Chunk(self._filled(rows), list(refused.items()) or None)
        if not self._skip_bad:
            _settle(self._paths, refusals, self._what, False)

    def _checked(self) -> list[list[tuple[int, str]]]:
        """Without a cache, files are still read once before training. The outcome is kept."""
        memo = cache_dir() / "checked" / self.key
        with suppress(OSError, ValueError):
            return json.loads(memo.read_bytes())
        log.info("Checking %d %s, once.", len(self._paths), self._what)
        notes = [list(bad.items()) for _, bad in _decode_all(self._paths, self._read) if bad]
        with suppress(OSError):
            write_json(memo, notes)
        return notes


def bad_files(
    paths: Sequence[Path],
    check: Callable[[Path], object],
    what: str,
    *,
    skip_bad: bool,
    option: str = _OPTION,
) -> list[Path]:
    """Refuses, all together, the files for which `check` fails; or with `skip_bad` returns them."""
    chunks = _decode_all(paths, lambda path: np.array(check(path) is None))
    return list(_settle(paths, _refusals(list(chunks)), what, skip_bad, option).values())


def _settle(
    paths: Sequence[Path], refusals: Refusals, what: str, skip_bad: bool, option: str = _OPTION
) -> dict[int, Path]:
    if refusals:
        problem = _described(paths, refusals, what)
        if len(refusals) == len(paths):
            raise UserError(problem)
        if not skip_bad:
            raise UserError(f"{problem} Repair them, or leave them out with {option}.")
        log.warning("%s They are skipped.", problem)
    return {row: paths[row] for row in refusals}


def _decode_all(
    paths: Sequence[Path], read: Reader
) -> Iterator[tuple[list[Array | None], Refusals]]:
    """Yields a few files' arrays at a time, with None for those that are refused."""

    def attempt(path: Path) -> Array | str:
        try:
            return read(path)
        except (*UNREADABLE, UserError) as error:
            reason = str(error).removeprefix(f"{path} ").split(" file '")[0]
            return reason if is_file(path) else _MISSING

    with ThreadPoolExecutor() as pool:
        for start in range(0, len(paths), _DECODED_AT_ONCE):
            found = list(pool.map(attempt, paths[start : start + _DECODED_AT_ONCE]))
            refused = {start + i: why for i, why in enumerate(found) if isinstance(why, str)}
            yield [None if isinstance(row, str) else row for row in found], refused


def _described(paths: Sequence[Path], refusals: Mapping[int, str], what: str) -> str:
    missing = [str(paths[row]) for row, why in refusals.items() if why == _MISSING]
    damaged = [f"{paths[row]} ({why})" for row, why in refusals.items() if why != _MISSING]
    sentences = [
        f"{len(names)} of {len(paths)} {what} {verdict}: {some_of(names, _LISTED)}."
        for verdict, names in (("are missing", missing), ("cannot be read", damaged))
        if names
    ]
    if max(len(missing), len(damaged)) > _LISTED:
        lines = [*(f"{name} ({_MISSING})" for name in missing), *damaged]
        with suppress(OSError):
            full = cache_dir() / "refused" / f"{digest(lines)}.txt"
            write_text(full, "\n".join(lines))
            sentences.append(f"All are listed in {full}.")
    return " ".join(sentences)


def _refusals(chunks: Sequence[tuple[object, Refusals]]) -> Refusals:
    return {row: reason for _, refused in chunks for row, reason in refused.items()}
