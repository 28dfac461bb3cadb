"""Making the columns of predictions/examples.csv, which has a row for each test example."""

from collections.abc import Collection
from typing import Any

import numpy as np

from normscope.interface import Array

# Readers of the file know these columns by their names, as they do those that end in `_type`.
RESERVED = ("example", "loss", "group", "question", "target", "prediction", "probability")


def numbers_where(is_known: Array, values: Array) -> list[Any]:
    """Cells with the digits of a float32, and blank ones where a value is not known."""
    with np.errstate(over="ignore"):
        pairs = zip(values.astype(np.float32), is_known.tolist(), strict=True)
    return [value if known else None for value, known in pairs]


def highest_probability(logits: Array) -> Array:
    """That of the likeliest class on the last axis. NaN where the logits give none."""
    with np.errstate(invalid="ignore"):
        shifted = logits.astype(float) - logits.max(axis=-1, keepdims=True)
    return np.asarray(1 / np.exp(shifted).sum(axis=-1), np.float32)


def users_column(name: str, taken: Collection[str]) -> str:
    """The heading for a column of the user's data, so that no reader takes it for one of ours."""
    is_reserved = name.rpartition("/")[2] in RESERVED or name.endswith("_type")
    return free_name(f"{name}_given" if is_reserved else name, taken)


def free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"{name}_given"
    return name
