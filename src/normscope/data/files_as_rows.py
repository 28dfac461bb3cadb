"""Files that each decode to one array of a common shape."""

import logging
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.cache import cached_value, digest
from normscope.data.cached_rows import CachedRows, Chunk, Filled
from normscope.data.fingerprints import is_file, sample_rows
from normscope.errors import UserError, some_of
from normscope.files import cache_dir, write_text
from normscope.interface import Array

log = logging.getLogger(__name__)

UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, struct.error)
_DECODED_AT_ONCE = 64
_LISTED = 12
_MISSING = "missing"
_OPTION = "data.skip_bad_images=true"

Reader = Callable[[Path], Array]
Inspector = Callable[[Path, Array], Iterable[str]]  # Remarks on a file and what it decoded to.
Refusals = dict[int, str]  # The reason, by row.
Decoded = dict[int, Array | str]  # By row, its array or the reason for its refusal.


class BadFilesError(UserError):
    """Files that turn out to be unusable only when their rows are taken."""

    def __init__(self, reasons: Mapping[Path, str], rows: Sequence[int]) -> None:
        self.reasons, self.rows = reasons, rows
        listed = some_of((f"{path} ({why})" for path, why in reasons.items()), _LISTED)
        super().__init__(f"{listed} cannot be read.")


class FileRows:
    """`read` runs once per file into the cache, or, unless `cached`, whenever a row is taken.

    `key` holds, as JSON values, the files' digest and whatever else the rows depend on. `read`
    raises ValueError with the reason for a file that it refuses. Refused files are an error,
    unless `skip_bad`: then `skipped` has them by row, and the caller must not use those rows.
    What `inspect` says of the other files goes into the account.

    If `lazy`, nothing is cached and only a sample is checked. `take` meets the other bad files.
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
        lazy: bool = False,
        inspect: Inspector = lambda path, row: (),
    ) -> None:
        self._inspect = inspect
        self._paths, self._read, self._what, self._skip_bad = paths, read, what, skip_bad
        self.key = digest(*key)
        self._checked = sample_rows(len(paths)) if lazy else range(len(paths))
        self._rows = None
        if cached and not lazy:
            self._rows = CachedRows("images", self.key, self._fill, len(paths))
        notes = self._rows.notes if self._rows else cached_value("checked", self.key, self._check)
        refusals = _refusals_in(notes)
        if lazy and len(refusals) == len(self._checked):
            raise UserError(_described(paths, refusals, what) + " No others were tried.")
        self.skipped = _settle(paths, refusals, what, skip_bad)
        for row, text in (remark for note in notes for remark in note["remarks"]):
            accounting.remark("files", text, [paths[row]])

    def __len__(self) -> int:
        return len(self._paths)

    def take(self, indices: Array) -> Array:
        if self._rows is not None:
            return self._rows.take(indices)
        wanted, decoded = indices.ravel().tolist(), {}
        for chunk in _decode_all(self._paths, self._read, wanted):
            decoded.update(chunk)
        new = {row: why for row, why in _refusals([decoded]).items() if row not in self.skipped}
        if new:
            raise BadFilesError({self._paths[row]: why for row, why in new.items()}, list(new))
        rows = self._filled(decoded[row] for row in wanted)
        return rows.reshape(*indices.shape, *rows.shape[1:])

    def _filled(self, rows: Iterable[Array | str]) -> Array:
        return np.stack([self._blank if isinstance(row, str) else row for row in rows])

    @cached_property
    def _blank(self) -> Array:
        """Stands in for a skipped file, so that the others keep their rows."""
        for path in self._paths:
            with suppress(*UNREADABLE, UserError):
                return np.zeros_like(self._read(path))
        refusals = _refusals(_decode_all(self._paths, self._read, range(len(self))))
        raise UserError(_described(self._paths, refusals, self._what))

    def _fill(self, filled: Filled) -> Iterator[Chunk]:
        """Goes through all files before it fails, so that one message lists every bad one."""
        left = self._checked[filled.rows :]
        log.info("Decoding %d %s%s, once.", len(left), "more " * bool(filled.rows), self._what)
        refusals = _refusals_in(filled.notes)
        for chunk in _decode_all(self._paths, self._read, left):
            note = self._note(chunk)
            refusals |= _refusals([chunk])
            if self._skip_bad or not refusals:
                yield Chunk(self._filled(chunk.values()), note)
        if not self._skip_bad:
            _settle(self._paths, refusals, self._what, False)

    def _check(self) -> list[dict[str, Any]]:
        """Without a cache, files are still read once before training."""
        log.info("Checking %d %s, once.", len(self._checked), self._what)
        chunks = _decode_all(self._paths, self._read, self._checked)
        return [note for note in map(self._note, chunks) if note]

    def _note(self, chunk: Decoded) -> dict[str, Any] | None:
        """The refusals and remarks, if there are any."""
        refused = list(_refusals([chunk]).items())
        remarks = [
            (row, text)
            for row, array in chunk.items()
            if not isinstance(array, str)
            for text in self._inspect(self._paths[row], array)
        ]
        return {"refused": refused, "remarks": remarks} if refused or remarks else None


def bad_files(
    paths: Sequence[Path],
    check: Callable[[Path], object],
    what: str,
    *,
    skip_bad: bool,
    option: str = _OPTION,
) -> list[Path]:
    """Refuses, all together, the files for which `check` fails; or with `skip_bad` returns them."""
    chunks = _decode_all(paths, lambda path: np.array(check(path) is None), range(len(paths)))
    bad = _settle(paths, _refusals(chunks), what, skip_bad, option)
    accounting.use_files(paths)
    return list(bad.values())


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
        missing = [paths[row] for row, why in refusals.items() if why == _MISSING]
        damaged = [paths[row] for row, why in refusals.items() if why != _MISSING]
        accounting.leave_out("files", "that cannot be found", missing)
        accounting.leave_out("files", "that cannot be read", damaged)
    return {row: paths[row] for row in refusals}


def _decode_all(paths: Sequence[Path], read: Reader, rows: Sequence[int]) -> Iterator[Decoded]:
    """Yields a few of the `rows` at a time."""

    def attempt(row: int) -> Array | str:
        path = paths[row]
        try:
            return read(path)
        except (*UNREADABLE, UserError) as error:
            reason = str(error).removeprefix(f"{path} ").split(" file '")[0].rstrip(".")
            return reason if is_file(path) else _MISSING

    with ThreadPoolExecutor() as pool:
        for start in range(0, len(rows), _DECODED_AT_ONCE):
            few = rows[start : start + _DECODED_AT_ONCE]
            yield dict(zip(few, pool.map(attempt, few), strict=True))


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


def _refusals_in(notes: Iterable[Mapping[str, Any]]) -> Refusals:
    return {row: reason for note in notes for row, reason in note["refused"]}


def _refusals(chunks: Iterable[Decoded]) -> Refusals:
    return {row: why for chunk in chunks for row, why in chunk.items() if isinstance(why, str)}
