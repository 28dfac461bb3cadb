"""A run's history as one table of numbers, which is quick to read and to compute with."""

import copy
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from normscope.interface import Array
from normscope.runs.metrics import read_rows


class Curve(NamedTuple):
    steps: Array
    values: Array


class Curves:
    """`values` and `logged` are [steps, tags]. What was not logged is NaN, and not `logged`."""

    def __init__(self, path: Path) -> None:
        self.damage: list[str] = []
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
        return tag in self.columns

    def __getitem__(self, tag: str) -> Curve:
        """Empty for a tag that was never logged."""
        if tag not in self.columns:
            return Curve(self.steps[:0], np.zeros(0))
        rows = self.logged[:, self.columns[tag]]
        return Curve(self.steps[rows], self.values[rows, self.columns[tag]])

    def put(self, tag: str, values: Array) -> None:
        """Gives `tag` a value at every step."""
        if tag not in self.columns:
            self.columns[tag] = len(self.tags)
            self.tags.append(tag)
            self.values, self.logged = (
                np.pad(table, [(0, 0), (0, 1)]) for table in (self.values, self.logged)
            )
        self.values[:, self.columns[tag]], self.logged[:, self.columns[tag]] = values, True

    def until(self, step: int, since: int = 0) -> Self:
        """The history as it stood at `step`, without the rows before `since`."""
        part, rows = copy.copy(self), (self.steps >= since) & (self.steps <= step)
        columns = np.flatnonzero(self.logged[rows].any(axis=0))
        part.tags = [self.tags[column] for column in columns]
        part.columns = {tag: column for column, tag in enumerate(part.tags)}
        part.steps = self.steps[rows]
        part.values, part.logged = self.values[rows][:, columns], self.logged[rows][:, columns]
        return part

    def names(self, collection: str) -> list[str]:
        """What follows `collection/` in the tags, without the joint norm `global`."""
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
