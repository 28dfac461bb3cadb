"""`data=table`: a CSV or Parquet file with a row for each example."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.holdout import split_named
from normscope.data.tables import MissingColumnError, column_name
from normscope.errors import UserError, some_of
from normscope.families.columns.cells import Cells, holds_numbers, is_missing
from normscope.families.columns.column import Column, fitted_columns, layout_of, source_of
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.generic.source import ArrayData, Examples, digest_of, with_held_out
from normscope.families.generic.targets import Target
from normscope.interface import Array, Arrays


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
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        self._names = [column_name(name) for name in target]
        try:
            self._cells = cells = Cells.read(Path(root), self._names)
        except MissingColumnError as error:
            raise UserError(f"{error} data.target names the column to predict.") from None
        accounting.use("rows", len(cells.lines))
        self._categories = [cells.named("data.categories", name) for name in categories]
        targets, origin = self._targets(), f"{some_of(self._names)} in {root}"
        everything = Examples(np.arange(len(targets)), targets, cells.lines, origin)
        examples = with_held_out(self._given_splits(everything), validation_fraction, test_fraction)
        self._columns: list[Column] = []
        if "train" in examples:
            entries = self._entries(columns or {}, ignore)
            self._columns = fitted_columns(cells, entries, examples["train"].inputs)
        described = Target.of([targets], task, origin)
        if described.task == "regression":
            described.standardize_by(examples.get("train", everything).targets)
        if described.task == "multilabel" or described.is_one_hot:
            described.classes = self._names
        super().__init__(examples, described)
        self.fingerprint = digest_of([np.array([self.fingerprint]), *cells.columns.values()])

    def sizes(self) -> dict[str, Any]:
        is_embedded = any(column.embedding for column in self._columns)
        return super().sizes() | ({"columns": layout_of(self._columns)} if is_embedded else {})

    def assets(self) -> dict[str, Any]:
        columns = [asdict(column) for column in self._columns]
        return super().assets() | {"columns": columns, "target_columns": self._names}

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if "columns" not in assets:
            raise UserError("The run was trained on another kind of data than a table.")
        self._columns = [Column(**column) for column in assets["columns"]]
        super().adopt(assets)

    def _encode(self) -> None:
        self._encoded = ColumnEncoder(self._columns, "input").of_tables([self._cells])
        super()._encode()

    def _inputs(self, examples: Examples) -> Arrays:
        """A table that is only scored has no inputs until it adopts a run's columns."""
        return {key: values[examples.inputs] for key, values in self._encoded.items()}

    def _targets(self) -> Array:
        """A text may be a class, even one that reads `None`."""
        cells, found = self._cells, []
        for name in self._names:
            texts, where = cells.columns[name], cells.where(name)
            is_number = name not in self._categories and holds_numbers(texts)
            gaps = cells.lines[[is_missing(text) if is_number else not text for text in texts]]
            if len(gaps):
                raise UserError(
                    f"{where}: has no target in {len(gaps):,} rows, first on line {gaps[0]}. Fill "
                    "or drop those."
                )
            found.append(cells.numbers(name) if is_number else texts.astype(str))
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

    def _entries(self, columns: Mapping[str, Any], ignore: Sequence[str]) -> dict[str, Any]:
        """Every other column is an input, in the table's order."""
        cells = self._cells
        ignored = [cells.named("data.ignore", name) for name in ignore]
        sources = {name: source_of(cells, name, entry) for name, entry in columns.items()}
        entries: dict[str, Any] = {}
        for source in cells.columns:
            own = {name: columns[name] for name in columns if sources[name] == source}
            if source not in (*self._names, *ignored, "split"):
                entries |= own or {source: "category" if source in self._categories else None}
            elif own:
                raise UserError(f"data.columns has {source}, but that is a target, or left out.")
        if not entries:
            raise UserError(f"{cells.path} has no column left as an input, besides the target.")
        return entries
