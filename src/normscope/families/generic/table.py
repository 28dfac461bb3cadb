"""`data=table`: a CSV or Parquet file with a row for each example."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data.holdout import split_named
from normscope.data.tables import MissingColumnError, column_name, read_columns
from normscope.errors import UserError, some_of, suggest
from normscope.families.generic.columns import Column, holds_numbers, is_missing, numbers
from normscope.families.generic.source import ArrayData, Examples, digest_of, with_held_out
from normscope.families.generic.targets import Target
from normscope.interface import Array

log = logging.getLogger(__name__)


class Cells:
    """A table's texts by column, and the line that each row starts on."""

    def __init__(self, path: Path, required: Sequence[str]) -> None:
        lines, columns = read_columns(path, required)
        self.path, self.lines = str(path), np.array(lines)
        self.columns = {name: np.array(cells, object) for name, cells in columns.items()}

    def inputs(self, columns: Sequence[Column]) -> Array:
        missing = [column.name for column in columns if column.name not in self.columns]
        if missing:
            raise UserError(f"{self.path} lacks {some_of(missing)}, which the model takes.")
        values = (c.values(self.columns[c.name], self.lines, self.path) for c in columns)
        return np.hstack([c.encoded(own) for c, own in zip(columns, values, strict=True)])


class TableData(ArrayData):
    """An example's `inputs` is its place in the table, until the columns' scales are known."""

    def __init__(
        self,
        *,
        root: str,
        target: Sequence[str],
        ignore: Sequence[str],
        categories: Sequence[str],
        task: str | None,
        validation_fraction: float,
        test_fraction: float,
    ) -> None:
        self._names = [column_name(name) for name in target]
        try:
            self._cells = cells = Cells(Path(root), self._names)
        except MissingColumnError as error:
            raise UserError(f"{error} data.target names the column to predict.") from None
        self._categories = self._named("categories", categories)
        targets, origin = self._targets(), f"{some_of(self._names)} in {root}"
        everything = Examples(np.arange(len(targets)), targets, cells.lines, origin)
        examples = with_held_out(self._given_splits(everything), validation_fraction, test_fraction)
        self._columns = self._fitted_columns(examples.get("train"), self._named("ignore", ignore))
        described = Target.of([targets], task, origin)
        if described.task == "regression":
            described.standardize_by(examples.get("train", everything).targets)
        if described.task == "multilabel" or described.is_one_hot:
            described.classes = self._names
        super().__init__(examples, described)
        self.fingerprint = digest_of([np.array([self.fingerprint]), *cells.columns.values()])

    def assets(self) -> dict[str, Any]:
        columns = [asdict(column) for column in self._columns]
        return super().assets() | {"columns": columns, "target_columns": self._names}

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if "columns" not in assets:
            raise UserError("The run was trained on another kind of data than a table.")
        self._columns = [Column(**column) for column in assets["columns"]]
        super().adopt(assets)

    def _encode(self) -> None:
        self._encoded = self._cells.inputs(self._columns) if self._columns else None
        super()._encode()

    def _inputs(self, examples: Examples) -> Array:
        """A table that is only scored has no inputs until it adopts a run's columns."""
        return examples.inputs if self._encoded is None else self._encoded[examples.inputs]

    def _targets(self) -> Array:
        """A text may be a class, even one that reads `None`."""
        cells, found = self._cells, []
        for name in self._names:
            texts, where = cells.columns[name], f"{cells.path}, column {name}"
            is_number = name not in self._categories and holds_numbers(texts)
            gaps = cells.lines[[is_missing(text) if is_number else not text for text in texts]]
            if len(gaps):
                raise UserError(
                    f"{where}: has no target in {len(gaps):,} rows, first on line {gaps[0]}. Fill "
                    "or drop those."
                )
            found.append(numbers(texts, cells.lines, where) if is_number else texts.astype(str))
        if len(found) > 1 and any(values.dtype.kind == "U" for values in found):
            raise UserError("data.target lists several columns, which must then hold numbers.")
        return np.stack(found, axis=1)

    def _given_splits(self, everything: Examples) -> dict[str, Examples]:
        if "split" not in self._cells.columns or "split" in self._names:
            return {"train": everything}
        texts = self._cells.columns["split"]
        names = np.array([split_named(text) or "" for text in texts])
        if (names == "").any():
            row = np.argmax(names == "")
            raise UserError(
                f"{self._cells.path}, line {everything.rows[row]}: split is {texts[row]!r}, but "
                "should be train, validation or test."
            )
        return {name: everything.only(names == name) for name in dict.fromkeys(names.tolist())}

    def _named(self, key: str, given: Sequence[str]) -> list[str]:
        names, known = [column_name(name) for name in given], self._cells.columns
        for name in names:
            if name not in known:
                raise UserError(f"data.{key} has {name}, no column. {suggest(name, known)}")
        return names

    def _fitted_columns(self, train: Examples | None, ignored: Sequence[str]) -> list[Column]:
        if train is None:
            return []
        cells, columns = self._cells, []
        for name in (
            name for name in cells.columns if name not in (*self._names, *ignored, "split")
        ):
            texts, where = cells.columns[name], f"{cells.path}, column {name}"
            if name not in self._categories and holds_numbers(texts):
                values = numbers(texts, cells.lines, where)
                columns.append(Column.of_numbers(name, values[train.inputs]))
            else:
                columns.append(Column.of_categories(name, texts[train.inputs], where))
        if not columns:
            raise UserError(f"{cells.path} has no column left as an input, besides the target.")
        for kind, names in (
            ("Numbers", [column.name for column in columns if column.categories is None]),
            ("Categories", [column.name for column in columns if column.categories is not None]),
            ("Gaps are filled with the mean, and flagged", [c.name for c in columns if c.has_gaps]),
        ):
            if names:
                log.info("%s: %s.", kind, some_of(names, 20))
        return columns
