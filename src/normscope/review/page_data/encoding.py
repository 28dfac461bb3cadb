"""How arrays and sets of runs are written for the page's scripts."""

import base64
from collections.abc import Iterable

import numpy as np

from normscope.interface import Array


def as_float32(values: Array) -> str:
    """In base64."""
    with np.errstate(over="ignore"):
        return base64.b64encode(values.astype("<f4").tobytes()).decode()


def as_uint32(values: Array) -> str:
    """In base64."""
    return base64.b64encode(values.astype("<u4").tobytes()).decode()


def as_gaps(steps: Array) -> list[list[int]]:
    """Pairs of a gap and how often it follows, from step 0. Regular steps take a few numbers."""
    gaps = np.diff(steps, prepend=0)
    starts = np.flatnonzero(np.diff(gaps, prepend=gaps[:1] + 1))
    return np.column_stack([gaps[starts], np.diff(starts, append=len(gaps))]).tolist()


def held_key(*sides: Iterable[int]) -> str:
    """Under which a report file holds its answer about these runs, given by their indices."""
    return " ".join(",".join(map(str, side)) for side in sides)
