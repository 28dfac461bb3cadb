"""examples.csv: a row for each example of a scored split, with its name and its loss."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from normscope.data.csv_output import csv_text
from normscope.data.example_columns import free_name, numbers_where
from normscope.files import cache_dir
from normscope.interface import Array, Arrays, Columns, ColumnScorer, DataSource, Scorer
from normscope.measuring.example_losses import Losses
from normscope.measuring.spikes import by_falling_loss

log = logging.getLogger(__name__)

FILE, SCORERS_FILE = "examples.csv", "scorer_examples.csv"


class RankedExample(NamedTuple):
    place: int  # In its split.
    name: str
    loss: float


class ExampleTable:
    """Is filled during one pass over a split. `root` is the path of the user's data.

    The `scorers` are the data's and any of the loss. A `ColumnScorer` gives columns besides
    `example` and `loss`. If the data has none, its `example_answers` stand in.
    """

    def __init__(
        self, data: DataSource, split: str, scorers: Sequence[Scorer], root: Path | None
    ) -> None:
        self._data, self._split, self._scorer, self._root = data, split, scorers[0], root
        self._column_scorers = [each for each in scorers if isinstance(each, ColumnScorer)]
        self._indices: list[int] = []
        self._losses: list[Losses] = []  # By batch.
        self._answers: list[dict[str, str]] = []
        self._failed: set[str] = set()

    def add_examples(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        self._indices += indices.tolist()
        with self._doing_without("answers"), np.errstate(all="ignore"):
            if not isinstance(self._scorer, ColumnScorer):
                self._answers += self._data.example_answers(batch, outputs)
            for scorer in self._column_scorers:
                scorer.add_rows(indices, batch, outputs)

    def add_losses(self, of_batches: Iterable[Losses]) -> None:
        """They are computed as they are read here, so that a failure costs only the column."""
        if "losses" not in self._failed:
            with self._doing_without("losses"):
                self._losses += of_batches

    def files(self) -> dict[str, str]:
        """The scorer's files, and the table."""
        files = dict(self._scorer.files())
        if not self._indices:
            return files
        columns = self._columns()
        if FILE in files:
            own = self._in_our_order(files[FILE])
            if own is None:
                files[SCORERS_FILE] = files[FILE]
                log.warning(
                    "The scorer's %s is kept as %s, since no column of it lists the examples' "
                    "indices or names in order. With one, it gets their losses and keeps its name.",
                    *(FILE, SCORERS_FILE),
                )
            columns = (own or {}) | {k: v for k, v in columns.items() if k not in (own or {})}
        ours: Columns = {"example": self._names, "loss": numbers_where(*self._known_losses)}
        taken = {*columns, *ours}
        columns = {(free_name(k, taken) if k in ours else k): v for k, v in columns.items()} | ours
        if "group" in columns and isinstance(self._scorer, ColumnScorer):
            pairs = zip(columns["group"], self._names, strict=True)
            columns["group"] = [name if group == "" else group for group, name in pairs]
        return files | {FILE: csv_text(chain([[*columns]], zip(*columns.values(), strict=True)))}

    def worst(self, count: int) -> list[RankedExample]:
        """From the highest loss down, after any whose loss is not finite."""
        is_known, losses = self._known_losses
        order = by_falling_loss(losses)
        rows = order[is_known[order]][:count].tolist()
        return [RankedExample(self._indices[n], self._names[n], float(losses[n])) for n in rows]

    def _columns(self) -> Columns:
        if "answers" in self._failed:
            return {}
        with self._doing_without("answers"):
            keys = dict.fromkeys(key for fields in self._answers for key in fields)
            columns: Columns = {key: [fields.get(key) for fields in self._answers] for key in keys}
            for scorer in self._column_scorers:
                columns |= scorer.example_columns()
            for name, cells in columns.items():
                if len(cells) != len(self._indices):
                    raise ValueError(f"{name} has {len(cells)} cells, not {len(self._indices)}")
            return columns
        return {}

    @cached_property
    def _known_losses(self) -> tuple[Array, Array]:
        """Whether each example has a loss, and the losses."""
        if "losses" in self._failed or not self._losses:
            return np.zeros(len(self._indices), bool), np.zeros(len(self._indices))
        values, is_counted = map(np.concatenate, zip(*self._losses, strict=True))
        return is_counted, values

    @cached_property
    def _names(self) -> list[str]:
        """No two are equal, and none changes when the data moves."""
        names = []
        with self._doing_without("names"):
            names = list(map(str, self._data.example_names(self._split, np.array(self._indices))))
        if len(names) != len(self._indices):
            names = DataSource.example_names(self._data, self._split, np.array(self._indices))
        folders = [rf"{re.escape(str(cache_dir()))}/[^/]+/[^/]+/"]  # Such as an unpacked zip.
        if self._root:
            folder = self._root if self._root.is_dir() else self._root.parent
            folders.append(re.escape(f"{folder}/"))
        pattern = re.compile(rf"(?<![\w./-])(?:{'|'.join(folders)})")  # Where a path begins.
        return _numbered_if_repeated([pattern.sub("", name) for name in names])

    def _in_our_order(self, text: str) -> Columns | None:
        """The columns of a scorer's own table, if one of them shows that it has the same rows."""
        with suppress(csv.Error, ValueError):
            header, *rows = csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""))
            columns: dict[str, Sequence[Any]] = {
                name: cells for name, *cells in zip(header, *rows, strict=True)
            }
            marks = (list(map(str, self._indices)), self._names)
            if len(columns) == len(header) and any(cells in marks for cells in columns.values()):
                return columns
        return None

    @contextmanager
    def _doing_without(self, what: str) -> Iterator[None]:
        """The user's code may fail on what it was not written for, such as a batch of one."""
        try:
            yield
        except Exception as error:
            if what not in self._failed:
                reason = str(error).strip().partition("\n")[0]
                log.warning("%s lacks the examples' own %s: %r.", FILE, what, reason or error)
            self._failed.add(what)


def _numbered_if_repeated(names: Sequence[str]) -> list[str]:
    """`a`, `a` and `a` become `a`, `a (2)` and `a (3)`."""
    given, counts, numbered = set(names), Counter[str](), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name} ({counts[name]})" in given:
            counts[name] += 1
        numbered.append(f"{name} ({counts[name]})" if counts[name] > 1 else name)
    return numbered
