"""How alike the layers of two models are: linear centred kernel alignment (CKA).

CKA is the cosine between two layers' centred Gram matrices [examples, examples]. Those do not
depend on a layer's width, and stay small however large its activations are.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import numpy as np

from normscope.errors import some_of
from normscope.interface import Array, Arrays
from normscope.review.tables import Column, Table

Estimator = Literal["unbiased", "plain"]
Activations = Callable[[], Iterator[Arrays]]
"""Each call is a pass, which yields the layers' values for one example after another."""

ESTIMATORS = ("unbiased", "plain")
FEWEST_EXAMPLES, USUAL_EXAMPLES = 4, 512  # The unbiased estimator needs four.
# Values kept of each example and layer. It is prime, so that a channel is spread over all of them.
MOST_FEATURES = 32749
_VALUES_PER_PASS = 2**28  # One gigabyte. With more layers than fit, the model runs several times.
_ROUNDING = 1e-6  # Of float32, relative to a layer's size.


@dataclass(frozen=True)
class Similarity:
    """`values` is [rows, columns]: the first side's layers by the second's. `notes` explain NaN."""

    first: str
    second: str
    rows: list[str]
    columns: list[str]
    values: Array
    estimator: Estimator
    examples: int
    split: str | None
    notes: list[str]

    @property
    def diagonal(self) -> dict[str, float]:
        """For each name that both sides have."""
        shared = (name for name in self.rows if name in self.columns)
        return {n: float(self.values[self.rows.index(n), self.columns.index(n)]) for n in shared}

    @property
    def method(self) -> str:
        examples = " ".join(filter(None, [f"{self.examples:,}", self.split, "examples"]))
        return f"Linear CKA with the {self.estimator} estimator, on the same {examples}."

    def as_dict(self) -> dict[str, Any]:
        """With None in the place of NaN."""
        values = np.where(np.isnan(self.values), np.array(None), self.values).tolist()
        return vars(self) | {"values": values, "method": self.method}

    def __str__(self) -> str:
        rows, diagonal = [], self.diagonal
        for name, values in zip(self.rows, self.values, strict=True):
            row: list[Any] = [name, _rounded(diagonal.get(name)), None, None]
            if not np.isnan(values).all():
                row[2:] = self.columns[np.nanargmax(values)], _rounded(np.nanmax(values))
            rows.append(row)
        headings = ("layer of the first", "with its namesake", "most alike in the second", "CKA")
        table = Table([Column(heading, "note") for heading in headings], rows, self.method)
        sides = f"first:  {self.first}\nsecond: {self.second}\n"
        return "\n".join([sides, table.for_a_terminal(), *self.notes])


def cell_table(found: Similarity) -> Table:
    """A row for each pair of layers."""
    names = ("first", "second", "first_layer", "second_layer")
    columns = [
        *(Column(name, "note") for name in names),
        Column(f"{found.estimator}_cka", "metric"),
    ]
    rows = [
        [found.first, found.second, row, column, value]
        for row, values in zip(found.rows, found.as_dict()["values"], strict=True)
        for column, value in zip(found.columns, values, strict=True)
    ]
    return Table(columns, rows, found.method)


def alignments(
    first: Activations, second: Activations, count: int, estimator: Estimator
) -> tuple[list[str], list[str], Array, list[str]]:
    """The rows, the columns, the values and the notes of a `Similarity` on `count` examples."""
    rows, first_notes = _unit_grams(first, count, estimator)
    columns, second_notes = _unit_grams(second, count, estimator)
    values = np.array([[np.vdot(a, b) for b in columns.values()] for a in rows.values()])
    notes = [
        f"In the {place}, {remark}: {some_of(names, 20)}."
        for place, remarks in (("first", first_notes), ("second", second_notes))
        for remark, names in remarks.items()
    ]
    return list(rows), list(columns), values.clip(-1, 1), notes


class _UndefinedError(Exception):
    """Says why a layer has no CKA."""


def _unit_grams(
    activations: Activations, count: int, estimator: Estimator
) -> tuple[Arrays, Mapping[str, list[str]]]:
    """Each layer's centred Gram matrix with length 1, and the layers that each remark is about."""
    sizes = {name: values.size for name, values in next(activations()).items()}
    kept = np.cumsum([count * min(size, MOST_FEATURES) for size in sizes.values()])
    passes = dict(zip(sizes, kept // _VALUES_PER_PASS, strict=True))
    grams: Arrays = {}
    remarks: dict[str, list[str]] = {}
    for _, names in groupby(sizes, passes.get):
        layers = {name: _Layer() for name in names}
        for example in activations():
            for name, layer in layers.items():
                layer.add(example[name])
        for name, layer in layers.items():
            remark = f"these are hashed to {MOST_FEATURES:,} values" if layer.is_hashed else ""
            try:
                grams[name] = _unit_gram(layer.features(), estimator)
            except _UndefinedError as reason:
                grams[name] = np.full((count, count), np.nan)
                remark = f"these have no CKA, since {reason}"
            if remark:
                remarks.setdefault(remark, []).append(name)
    return grams, remarks


class _Layer:
    """Gathers a row of features for each example: all of its positions and channels."""

    def __init__(self) -> None:
        self.is_hashed = False
        self._rows: list[Array] = []
        self._shapes: set[Sequence[int]] = set()
        self._signs = np.zeros(0, np.int8)

    def add(self, values: Array) -> None:
        """A long row is folded with random signs, which keeps inner products on average.

        Unlike a choice of features, that cannot miss the few that are far larger than the rest.
        """
        self._shapes.add(values.shape[2:])  # Only a length, as of a text, may vary.
        row = values.ravel()
        if row.size > MOST_FEATURES:
            self.is_hashed = True
            row = _padded(row, -(-row.size // MOST_FEATURES) * MOST_FEATURES)
            if self._signs.size < row.size:
                is_negative = np.random.default_rng(0).random(row.size) < 0.5
                self._signs = np.where(is_negative, -1, 1).astype(np.int8)
                self._signs[:MOST_FEATURES] = 1  # As in the rows of shorter texts.
            with np.errstate(all="ignore"):  # `features` reports what is not finite.
                row = (row * self._signs[: row.size]).reshape(-1, MOST_FEATURES).sum(axis=0)
        self._rows.append(row)

    def features(self) -> Array:
        """[examples, features], in float64."""
        if len(self._shapes) > 1:
            raise _UndefinedError("their shape differs between examples")
        width = max(map(len, self._rows))
        features = np.array([_padded(row, width) for row in self._rows], np.float64)
        if not np.isfinite(features).all():
            raise _UndefinedError("they have values that are not finite")
        return features


def _unit_gram(features: Array, estimator: Estimator) -> Array:
    centred = features - features.mean(axis=0)
    if np.linalg.norm(centred) <= _ROUNDING * np.linalg.norm(features):
        raise _UndefinedError("they are the same for all examples")
    gram = centred @ centred.T
    if estimator == "unbiased":
        # Each example's product with itself is left out, and the rest is centred anew. With many
        # features those products are all that is large, whatever the layer has learnt.
        count, whole = len(gram), np.linalg.norm(gram)
        np.fill_diagonal(gram, 0)
        means = gram.sum(axis=0) / (count - 2)
        gram += means.sum() / (count - 1) - means - means[:, None]
        np.fill_diagonal(gram, 0)
        if np.linalg.norm(gram) <= _ROUNDING * whole:
            raise _UndefinedError("no two examples differ from the rest in the same way")
    return gram / np.linalg.norm(gram)


def _padded(row: Array, size: int) -> Array:
    return row if row.size == size else np.pad(row, (0, size - row.size))


def _rounded(value: float | None) -> str | None:
    return None if value is None else "none" if np.isnan(value) else f"{value:.3f}"
