"""A run's history as one table of numbers, which is quick to read and to compute with."""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from normscope.interface import Array
from normscope.runs.metrics import read_rows


class Curve(NamedTuple):
    steps: Array
    values: Array

    @property
    def first(self) -> float:
        return float(self.values[0]) if len(self.values) else math.nan

    @property
    def last(self) -> float:
        return float(self.values[-1]) if len(self.values) else math.nan

    @property
    def late_mean(self) -> float:
        """The mean over the last quarter of the steps, or the last half if that has few rows."""
        return self.mean_between(0.75 if len(self.steps) >= 12 else 0.5, 1.0)

    def mean_between(self, start: float, end: float) -> float:
        """`start` and `end` are shares of the way from the curve's first step to its last."""
        steps, values = self
        if not len(steps):
            return math.nan
        way = (steps - steps[0]) / (steps[-1] - steps[0]) if len(steps) > 1 else np.ones(1)
        chosen = values[(way >= start) & (way <= end)]
        return float(chosen.mean()) if len(chosen) else math.nan

    def finite(self) -> "Curve":
        rows = np.isfinite(self.values)
        return Curve(self.steps[rows], self.values[rows])


class Curves:
    """`values` and `logged` are [steps, tags]. What was not logged is NaN, and not `logged`."""

    def __init__(self, path: Path) -> None:
        self.damage: list[str] = []
        self.readable: Collection[str] | None = None  # See `only`.
        blocks: dict[tuple[str, ...], list[Array]] = defaultdict(list)
        for row in read_rows(path, self.damage):
            blocks["step", *row.tags].append(np.append(row.step, row.values))
        tables = {tags: np.stack(rows) for tags, rows in blocks.items()}
        self.tags = sorted({tag for tags in tables for tag in tags[1:]})
        self.columns = {tag: column for column, tag in enumerate(self.tags)}
        steps = [table[:, 0] for table in tables.values()]
        self.steps: Array = np.unique(np.concatenate([[], *steps])).astype(np.int64)
        self.values: Array = np.full((len(self.steps), len(self.tags)), np.nan)
        self.logged: Array = np.zeros(self.values.shape, bool)
        for tags, table in tables.items():
            columns = np.array([self.columns[tag] for tag in tags[1:]], np.int64)
            cells = np.ix_(np.searchsorted(self.steps, table[:, 0]), columns)
            self.values[cells], self.logged[cells] = table[:, 1:], True

    def __contains__(self, tag: str) -> bool:
        self._check_readable(tag)
        return tag in self.columns

    def __getitem__(self, tag: str) -> Curve:
        """Empty for a tag that was never logged."""
        if tag not in self:
            return Curve(self.steps[:0], np.zeros(0))
        rows = self.logged[:, self.columns[tag]]
        return Curve(self.steps[rows], self.values[rows, self.columns[tag]])

    def until(self, step: int, since: int = 0) -> Self:
        """The history as it stood at `step`, without the rows before `since`."""
        part, rows = copy.copy(self), (self.steps >= since) & (self.steps <= step)
        columns = np.flatnonzero(self.logged[rows].any(axis=0))
        part.tags = [self.tags[column] for column in columns]
        part.columns = {tag: column for column, tag in enumerate(part.tags)}
        part.steps = self.steps[rows]
        part.values, part.logged = self.values[rows][:, columns], self.logged[rows][:, columns]
        return part

    def only(self, readable: Collection[str]) -> Self:
        """The same history, where it is an error to read any but these tags and collections."""
        part = copy.copy(self)
        part.readable = readable
        return part

    def names(self, collection: str) -> list[str]:
        """What follows `collection/` in the tags, without the joint norm `global`."""
        self._check_readable(collection)
        names = (
            t.removeprefix(f"{collection}/") for t in self.tags if t.startswith(f"{collection}/")
        )
        return [name for name in names if name != "global"]

    def table(self, tags: list[str]) -> Curve:
        """Values [steps, tags] at the steps that logged all of `tags`, each of them finite."""
        if not tags or not all(tag in self for tag in tags):
            return Curve(self.steps[:0], np.zeros((0, len(tags))))
        values = self.values[:, [self.columns[tag] for tag in tags]]
        rows = np.isfinite(values).all(axis=1)
        return Curve(self.steps[rows], values[rows])

    def last_values(self, tags: Iterable[str]) -> dict[str, float]:
        """Of those that were logged."""
        return {tag: self[tag].last for tag in tags if tag in self}

    def _check_readable(self, tag: str) -> None:
        readable = self.readable
        if readable is not None and tag not in readable and tag.partition("/")[0] not in readable:
            raise LookupError(f"A rule that declares the tags {readable} reads {tag}.")
