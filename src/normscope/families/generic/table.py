"""`data=table`: a CSV or Parquet file with a row for each example."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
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
from normscope.families.columns.column import (
    Column,
    fitted_columns,
    layout_of,
    source_of,
)
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.columns.roles import (
    AUTO,
    Roles,
    roles_of,
    without_choices,
)
from normscope.families.columns.whole_columns import WholeColumn, read_whole, whole_columns
from normscope.families.generic.entries import entry
from normscope.families.generic.expectations import Expectation, gradient_factors
from normscope.families.generic.rows import Examples, digest_of
from normscope.families.generic.source import ArrayData, classes_of, split_examples
from normscope.families.generic.targets import Target, are_whole
from normscope.interface import Array, Arrays


class TableData(ArrayData):
    """An example's input is its place in the table, by which its encoded columns are looked up."""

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
        inputs: Mapping[str, str] | None = None,
        sample_weight: str | None = AUTO,
        scale_targets: bool | None = None,
    ) -> None:
        options = SplitOptions(validation_fraction, test_fraction, folds, fold, plain_split)
        self._names = [column_name(name) for name in target]
        try:
            self._cells = cells = Cells.read(Path(root), self._names)
        except MissingColumnError as error:
            raise UserError(f"{error} data.target names the column to predict.") from None
        self._categories = [cells.named("data.categories", name) for name in categories]
        self._scale_targets, targets = scale_targets, self._targets()
        weighted_by = self._weight_column(sample_weight)
        weights = {"": self._weights(weighted_by)} if weighted_by else {}
        places = {"": np.arange(len(cells.lines))}
        everything = Examples(places, targets, weights, cells.lines, lambda _, n: f"{n} in {root}")

        earlier = earlier_columns()
        entries = self._entries(columns or {}, [*ignore, *filter(None, [weighted_by])])
        self._whole = whole_columns(cells, inputs or {}, entries)
        if self._whole:
            entries = {column.source: {} for column in self._whole}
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
        used = sorted({sources[name] for name in entries})
        keys = self._keys(roles, used, classes_of([np.hstack(list(targets.values()))], task))
        splits = split_examples(keys, self._given_splits(), options)
        # The rows that an earlier run was trained on are known by the inputs that it had.
        if earlier.get("inputs", used) != used and cells.columns.keys() >= {*earlier["inputs"]}:
            used = earlier["inputs"]
            keys = self._keys(roles, used, keys.classes)
        splits = recorded(keys, splits, columns={"inputs": used, "group": roles.group})
        accounting.use("rows", sum(map(len, splits.values())))

        examples = {name: everything.only(places) for name, places in splits.items()}
        super().__init__(examples, task, None if examples else everything)
        self._train = examples.get("train", everything)
        self._columns: list[Column] = []
        if "train" in examples and not self._whole:
            self._columns = fitted_columns(cells, entries, self._train.inputs[""])
        header = [] if options.plain_split else [np.array(list(cells.columns))]
        rows = [
            a for e in examples.values() for a in (e.inputs[""], np.hstack([*e.targets.values()]))
        ]
        self.fingerprint = digest_of(
            [np.array([digest_of(rows)]), *cells.columns.values(), *header]
        )

    @cached_property
    def targets(self) -> dict[str, Target]:
        """For a model that was not consulted: one output for all target columns."""
        return {"": self._target([], None)}

    def take(self, inputs: Sequence[str], declared: Mapping[str, tuple[str, str]]) -> None:
        """`data.inputs` has chosen the columns and their types."""

    def follow_export(self, assets: Mapping[str, Any]) -> None:
        super().follow_export(assets)
        if assets.get("columns") and not self._whole:
            self._columns = [Column(**column) for column in assets["columns"]]
            self._forget_inputs()
            taken = some_of(column.source for column in self._columns)
            accounting.say(f"The saved model takes the columns that it was trained on: {taken}.")

    def keep_units(self) -> None:
        """For a model that takes numbers as the table has them."""
        if self._whole:
            return
        self._columns = [column.in_own_units() for column in self._columns]
        self._forget_inputs()
        accounting.say("The model gets the table's numbers as they are, not standardised.")

    def input_sizes(self) -> dict[str, Any]:
        if any(column.embedding for column in self._columns):
            return {"columns": layout_of(self._columns)}
        return {}

    def assets(self) -> dict[str, Any]:
        own = {"columns": list(map(asdict, self._columns)), "target_columns": self._names}
        whole = {"whole_columns": list(map(asdict, self._whole))} if self._whole else {}
        return super().assets() | own | whole

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if "columns" not in assets:
            raise UserError("The run was trained on another kind of data than a table.")
        self._columns = [Column(**column) for column in assets["columns"]]
        self._whole = [WholeColumn(**column) for column in assets.get("whole_columns", [])]
        self._forget_inputs()
        super().adopt(assets)

    def check_activations(self, last: Mapping[str, str]) -> None:
        """A model class is not consulted, so its targets were standardised unasked."""
        target = self.targets.get("")
        if target and target.mean and self._scale_targets is None and "prediction" in last:
            raise UserError(
                f"The model ends in a {last['prediction']}, which cannot reach all of the "
                "standardised targets. Set data.scale_targets=false."
            )

    def _target(self, sources: Sequence[str], expected: Expectation | None) -> Target:
        target, names = super()._target(sources, expected), list(sources or self._names)
        if names == self._names:
            target.sources = []
        if target.task == "multilabel" or target.is_one_hot:
            target.classes = names
        if expected and len(names) == 1:
            target.is_column = _is_a_column(self._given(self._train, sources)[0], expected)
        if target.task == "regression" and self._scale_targets is not False:
            self._scale(target, names, expected)
        return target

    def _scale(self, target: Target, names: Sequence[str], expected: Expectation | None) -> None:
        target.standardize_by(self._given(self._train, names)[0])
        if expected and self._exported.get("", {}).get("mean"):  # Its last layer has the scale.
            if self._scale_targets:
                raise UserError(
                    "data.scale_targets is true, but the saved model gives amounts in the table's "
                    "units. Leave that setting out."
                )
            target.gradient_factors = gradient_factors(target, expected)
            target.mean, target.std = [0.0] * len(target.mean), [1.0] * len(target.std)
        elif expected is None or self._scale_targets:
            target.keeps_given = False
        elif not expected.against_scaling:
            target.gradient_factors = gradient_factors(target, expected)
        else:
            if expected.ends_linearly and not target.sources:
                target.spare_factors = gradient_factors(target, expected)
            target.mean, target.std = [], []
            accounting.say(
                f"{some_of(names)} is learnt in its own units, since {expected.against_scaling}."
            )

    def _given(self, examples: Examples, sources: Sequence[str]) -> tuple[Array, str]:
        names = sources or self._names
        columns = [examples.targets[name] for name in names]
        if len(columns) > 1 and any(values.dtype.kind == "U" for values in columns):
            raise UserError(
                "data.target lists several columns, which must then hold numbers, or have an "
                "output each."
            )
        return np.hstack(columns), examples.label("targets", some_of(names))

    def _inputs(self, examples: Examples) -> Arrays:
        return {key: values[examples.inputs[""]] for key, values in self._all_inputs.items()}

    @cached_property
    def _all_inputs(self) -> Arrays:
        """A table that is only scored has none until it adopts a run's columns."""
        if self._whole:
            found = read_whole(self._whole, [self._cells])
            return {entry("input", name): values for name, values in found.items()}
        return ColumnEncoder(self._columns, "input").of_tables([self._cells])

    def _forget_inputs(self) -> None:
        vars(self).pop("_all_inputs", None)
        self._encoded.clear()

    def _weight_column(self, setting: str | None) -> str | None:
        if setting == AUTO:
            is_there = "sample_weight" in self._cells.columns.keys() - self._names
            return "sample_weight" if is_there else None
        return setting and self._cells.named("data.sample_weight", setting)

    def _weights(self, name: str) -> Array:
        weights = self._cells.numbers(name)
        if len(gaps := self._cells.lines[~np.isfinite(weights)]):
            raise UserError(f"{self._cells.where(name)}: has no weight on line {gaps[0]}.")
        accounting.say(
            f"Each row is weighted by its {name}. data.sample_weight=null turns that off."
        )
        return weights.astype(np.float32)

    def _targets(self) -> Arrays:
        """Each is [rows, 1]. A text may be a class, even one that reads `None`."""
        cells, found = self._cells, {}
        for name in self._names:
            texts, where = cells.columns[name], cells.where(name)
            is_number = name not in self._categories and holds_numbers(texts)
            gaps = cells.lines[[is_missing(text) if is_number else not text for text in texts]]
            if len(gaps):
                raise UserError(
                    f"{where}: has no target in {len(gaps):,} rows, first on line {gaps[0]}. Fill "
                    "or drop those."
                )
            found[name] = (cells.numbers(name) if is_number else texts.astype(str))[:, None]
        return found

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


def _is_a_column(values: Array, expected: Expectation) -> bool:
    """A loss gets class numbers as a list, as arrays have them, and all else as [rows, 1]."""
    if not expected.shape or values.dtype.kind == "U":
        return bool(expected.shape)
    return not (are_whole(values) and expected.shape[-1] > max(values.max(), 1))
