"""Going on past a bad file that a lazily read set meets during the run."""

import logging
import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from normscope.data.files_as_rows import BadFilesError
from normscope.data.fingerprints import is_file
from normscope.errors import UserError
from normscope.families.taskonomy.targets import TargetRequest
from normscope.interface import Array

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_TRIES, _MOST_WARNINGS = 100, 20


class StandIns:
    """An example with a bad file gives its place in the batch to another, which its index decides.

    So a batch is the same whenever it is loaded, and a resumed run needs no list of bad files.
    `skipped` grows by each file that is met.
    """

    def __init__(self, *, allowed: bool) -> None:
        self._allowed = allowed
        self.skipped: list[Path] = []
        self._met: set[Path] = set()  # The same files. There may be many thousands.
        self._lock = threading.Lock()  # Several threads load batches.

    def load(
        self,
        read: Callable[[TargetRequest], T],
        request: Callable[[Array], TargetRequest],
        indices: Array,
        size: int,
    ) -> tuple[T, Array]:
        """What `read` gives, and the indices that were requested in the end, out of `size`."""
        for _ in range(_MOST_TRIES):
            asked = request(indices)
            try:
                return read(asked), indices
            except BadFilesError as error:
                if not self._allowed:
                    raise UserError(f"{error} {_advice(error)}") from None
                self._note(error)
                is_hit = np.isin(asked.rows, error.rows).any(axis=1)
                indices, last = np.where(is_hit, (indices + _stride(size)) % size, indices), error
        raise UserError(f"{last} Nor can the {_MOST_TRIES} examples that were tried before it.")

    def _note(self, error: BadFilesError) -> None:
        with self._lock:
            for path, reason in error.reasons.items():
                if path in self._met:
                    continue
                self._met.add(path)
                self.skipped.append(path)
                if len(self.skipped) <= _MOST_WARNINGS:
                    log.warning("%s (%s) cannot be read, and is skipped.", path, reason)
                if len(self.skipped) == _MOST_WARNINGS:
                    log.warning(
                        "Further ones get no warning. Training lists all in skipped_later.txt."
                    )


def _advice(error: BadFilesError) -> str:
    """A set that has lost a file is another set, which a run does not resume on."""
    if all(map(is_file, error.reasons)):
        return "Repair that and resume, or resume with data.skip_bad_images=true."
    return "Put that back, and resume."


def _stride(size: int) -> int:
    """Far, since bad files lie together, and so that it reaches every example in the end."""
    return next(n for n in range(size * 3 // 8 + 1, size + 2) if math.gcd(n, size) == 1)
