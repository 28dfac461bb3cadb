"""`data=table`: a CSV or Parquet file with a row for each example."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, common_by_chance, first_of_each, rows_of
from normscope.data.holdout import split_named
from normscope.data.split_record import earlier_columns, recorded
from normscope.data.splitter import SplitOptions
from normscope.data.tables import MissingColumnError, column_name
from normscope.errors import UserError, some_of
from normscope.families.columns.cell_keys import cell_keys, joint_keys
from normscope.families.columns.cells import Cells, holds_numbers, is_missing
from normscope.families.columns.column import Column, fitted_columns, layout_of, source_of
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.columns.roles import (
    AUTO,
    Roles,
    roles_of,
    without_choices,
)
from normscope.families.generic.source import (
    ArrayData,
    Examples,
    classes_of,
    digest_of,
    split_examples,
)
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
        group: str | None = AUTO,
        order_by: str | None = AUTO,
        folds: int | None = None,
        fold: int | None = None,
        plain_split: bool = False,
    ) -> None:
        options = SplitOptions(validation_fraction, test_fraction, folds, fold, plain_split)
        self._names = [column_name(name) for name in target]
        try:
            self._cells = cells = Cells.read(Path(root), self._names)
        except MissingColumnError as error:
            raise UserError(f"{error} data.target names the column to predict.") from None
        self._categories = [cells.named("data.categories", name) for name in categories]
        targets, origin = self._targets(), f"{some_of(self._names)} in {root}"
        everything = Examples(np.arange(len(targets)), targets, cells.lines, origin)
        described = Target.of([targets], task, origin)

        earlier = earlier_columns()
        entries = self._entries(columns or {}, ignore)
        sources = {name: source_of(cells, name, entry) for name, entry in entries.items()}
        if options.plain_split:
            roles = Roles(*without_choices(group, order_by))
        else:
            asked_for = {sources[name] for name, entry in entries.items() if entry is not None}
            roles = roles_of(
                cells,
                group,
                order_by,
                targets=self._names,
                inputs=asked_for,
                usual_group=earlier.get("group"),
            )
            entries = self._without_identifiers(entries, roles)
        inputs = sorted({sources[name] for name in entries})
        keys = self._keys(roles, inputs, classes_of(described, targets, origin))
        splits = split_examples(keys, self._given_splits(), options)
        # The rows that an earlier run was trained on are known by the inputs that it had.
        if earlier.get("inputs", inputs) != inputs and cells.columns.keys() >= {*earlier["inputs"]}:
            inputs = earlier["inputs"]
            keys = self._keys(roles, inputs, keys.classes)
        splits = recorded(keys, splits, columns={"inputs": inputs, "group": roles.group})
        accounting.use("rows", sum(map(len, splits.values())))

        examples = {name: everything.only(places) for name, places in splits.items()}
        self._columns: list[Column] = []
        if "train" in examples:
            self._columns = fitted_columns(cells, entries, examples["train"].inputs)
        if described.task == "regression":
            described.standardize_by(examples.get("train", everything).targets)
        if described.task == "multilabel" or described.is_one_hot:
            described.classes = self._names
        super().__init__(examples, described)
        header = [] if options.plain_split else [np.array(list(cells.columns))]
        self.fingerprint = digest_of(
            [np.array([self.fingerprint]), *cells.columns.values(), *header]
        )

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

    def _given_splits(self) -> dict[str, Array]:
        cells = self._cells
        if "split" not in cells.columns or "split" in self._names:
            return {"train": np.arange(len(cells.lines))}
        texts = cells.columns["split"]
        names = np.array([split_named(text) or "" for text in texts])
        if (names == "").any():
            row = np.argmax(names == "")
            raise UserError(
                f"{cells.path}, line {cells.lines[row]}: split is {texts[row]!r}, but should be "
                "train, validation or test."
            )
        return rows_of(names)

    def _keys(self, roles: Roles, inputs: Sequence[str], classes: Array | None) -> ExampleKeys:
        cells = self._cells
        content, targets = joint_keys(cells, inputs), joint_keys(cells, self._names)
        # Ignored columns count too, so that leaving out an input moves no row to another split.
        others = {*self._names, *roles.counters, "split"} - set(inputs)
        whole_rows = joint_keys(cells, (name for name in cells.columns if name not in others))
        return ExampleKeys(
            "rows",
            lambda place: f"{cells.path}, line {cells.lines[place]}",
            content,
            drawn_by=first_of_each(content, whole_rows),
            classes=classes,
            targets=targets,
            is_common=common_by_chance(content, targets, (cell_keys(cells, n) for n in inputs)),
            **roles.split_keys(cells, content),
        )

    def _without_identifiers(self, entries: dict[str, Any], roles: Roles) -> dict[str, Any]:
        """Unless the user has asked for them, or the table has nothing else."""
        left = [n for n, entry in entries.items() if entry is None and n in roles.not_inputs]
        if len(left) == len(entries):
            return entries
        for name in left:
            accounting.say(
                f"{name} {roles.not_inputs[name]}, and is no input unless data.columns has it."
            )
        return {name: entry for name, entry in entries.items() if name not in left}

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
