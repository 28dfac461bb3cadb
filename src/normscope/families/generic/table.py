"""`data=table`: a CSV or Parquet file with a row for each example."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.column_names import MissingColumnError, column_name, names_of
from normscope.data.header import NoHeaderError
from normscope.data.splitter import SplitOptions
from normscope.data.tables import is_parquet
from normscope.errors import Problems, UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import Column, layout_of
from normscope.families.columns.encoded_rows import JoinedRows, encoded_rows, unknown_cells
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.columns.kinds import plainly
from normscope.families.columns.roles import AUTO, without_choices
from normscope.families.columns.whole_columns import WholeColumn, read_whole
from normscope.families.generic.entries import entry
from normscope.families.generic.expectations import (
    Expectation,
    gradient_factors,
    leave_to_the_last_layer,
)
from normscope.families.generic.rows import Examples
from normscope.families.generic.source import ArrayData
from normscope.families.generic.table_splits import (
    divided,
    fingerprint_of_texts,
    fingerprint_of_values,
    given_splits,
)
from normscope.families.generic.table_targets import spelled_as
from normscope.families.generic.table_uses import ColumnUses, entries_of
from normscope.families.generic.targets import Target, are_whole
from normscope.interface import Array, Arrays


class TableData(ArrayData):
    """An example's input is its place in the table, by which its encoded columns are looked up.

    The inputs are read only when they are needed. By then a stored run or a saved model may have
    said which columns it takes, and nothing is refused for the others.
    """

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
        header: bool | None = None,
        plain_columns: bool = False,
    ) -> None:
        options = SplitOptions(validation_fraction, test_fraction, folds, fold, plain_split)
        self._names, self._task = [column_name(str(name)) for name in target], task
        self._scale_targets, self._problems = scale_targets, Problems()
        self._is_plain = plain_columns
        cells = _read(root, self._names, header, plain_columns)
        entries = entries_of(cells, columns or {}, categories, self._problems)
        entries = [plainly(cells, own) for own in entries] if plain_columns else entries

        self._uses = uses = ColumnUses(cells, entries, self._problems)
        uses.take_targets(self._names)
        uses.take_ignored(ignore)
        uses.take_weights(sample_weight)
        uses.take_all_but_whole(inputs or {})
        if plain_split:
            without_choices(group, order_by)
        else:
            uses.find_roles(group, order_by)
        if not plain_columns:
            uses.take_useless()
        cells, self._whole = uses.cells, uses.whole
        places = np.arange(len(cells.lines))

        with self._problems.noting():
            given = given_splits(uses)
            splits = {} if self._problems.found else divided(uses, given, task, options)
        if self._problems.found:
            self._fitted(places)  # It refuses, with the problems of the inputs too.
        everything = Examples(
            {"": places},
            uses.targets,
            uses.weights,
            cells.lines,
            lambda _, n: f"{n} in {root}",
            uses.roles.group_texts(cells),
        )
        examples = {name: everything.only(rows) for name, rows in splits.items()}
        super().__init__(examples, task, None if examples else everything)
        self._train = examples.get("train", everything)
        self.is_split_in_time = uses.roles.times is not None and "validation" not in given
        fingerprint = fingerprint_of_texts if plain_columns else fingerprint_of_values
        self.fingerprint = fingerprint(cells, examples)
        self._identifiers = uses.identifiers()
        uses.forget_ignored(but=self._identifiers)

    @cached_property
    def targets(self) -> dict[str, Target]:
        """For a model that was not consulted: one output for all target columns."""
        return {"": self._target([], None)}

    def first_inputs(self) -> Arrays:
        first = self._inputs(self._seen[0].only(np.zeros(2, int)))
        return {key: values[:] for key, values in first.items()}

    def take(
        self,
        inputs: Sequence[str],
        declared: Mapping[str, tuple[str, str]],
        reads_as_given: Callable[[str], bool],
    ) -> None:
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
        own |= {"whole_columns": list(map(asdict, self._whole))} if self._whole else {}
        own |= {"all_columns": list(self._uses.cells.labels), "identifiers": self._identifiers}
        return super().assets() | own

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if "columns" not in assets:
            raise UserError("The run was trained on another kind of data than a table.")
        self._columns = [Column(**column) for column in assets["columns"]]
        self._whole = [WholeColumn(**column) for column in assets.get("whole_columns", [])]
        self._forget_inputs()
        super().adopt(assets)
        for target, part in product(self.targets.values(), self._seen):
            name, *others = target.sources or self._names
            if not others:
                part.targets[name] = spelled_as(target.classes, part.targets[name])

    def add_to_account(self) -> None:
        super().add_to_account()
        self._uses.add_to_account(self._whole or self._columns)
        if unknown := unknown_cells(self._columns, self._uses.cells):
            accounting.say(
                f"A category that training did not have becomes zeros: {some_of(unknown, 3)}."
            )

    def identifiers(self, examples: Examples) -> Arrays:
        columns, rows = self._uses.cells.by_label(self._identifiers), examples.inputs[""]
        return {label: np.array(own.only(rows).tolist(), object) for label, own in columns.items()}

    def example_names(self, split: str, indices: Array) -> list[str]:
        examples, path = self._examples[split].only(indices), Path(self._uses.cells.path)
        unit = "row" if is_parquet(path) else "line"
        names = [f"{unit} {line} of {path.name}" for line in examples.rows.tolist()]
        for label, texts in list(self.identifiers(examples).items())[:1]:
            names = [f"{name} ({label} {text})" for name, text in zip(names, texts, strict=True)]
        return names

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
        return target

    def _scale(self, target: Target, sources: Sequence[str], expected: Expectation | None) -> None:
        if self._scale_targets is False:
            return
        names = list(sources or self._names)
        target.standardize_by(self._given(self._train, names)[0])
        if expected and self._exported.get("", {}).get("mean"):  # Its last layer has the scale.
            target.gradient_factors = gradient_factors(target, expected)
            leave_to_the_last_layer(target, is_asked_for=bool(self._scale_targets))
        elif expected is None or self._scale_targets:
            target.keeps_given = False
        elif not expected.against_scaling:
            target.gradient_factors = gradient_factors(target, expected)
        else:
            if expected.ends_linearly and names == self._names:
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

    def _inputs(self, examples: Examples) -> dict[str, Any]:
        rows = examples.inputs[""]
        return {
            key: values.only(rows) if isinstance(values, JoinedRows) else values[rows]
            for key, values in self._all_inputs.items()
        }

    @cached_property
    def _columns(self) -> list[Column]:
        """A table that is only scored has none until it adopts a run's."""
        return self._fitted(self._train.inputs[""]) if "train" in self.splits else []

    @cached_property
    def _all_inputs(self) -> dict[str, Any]:
        if self._whole:
            found = read_whole(self._whole, self._uses.cells)
            return {entry("input", name): values for name, values in found.items()}
        return encoded_rows(ColumnEncoder(self._columns, "input"), self._uses.cells)

    def _forget_inputs(self) -> None:
        vars(self).pop("_all_inputs", None)
        self._encoded.clear()

    def _fitted(self, train: Array) -> list[Column]:
        """A refusal also names the problems of the task, which would only be met later."""
        self._uses.check_for_training(needs_variety=not self._is_plain)
        columns = [] if self._whole else self._uses.fitted(train)
        if self._problems.found:
            for name, values in self._uses.targets.items():
                try:
                    Target.of(values, self._task, f"{name} in {self._uses.cells.path}")
                except UserError as error:
                    self._problems.add(f"{error} A model's compiled loss may settle that too.")
        self._problems.refuse_if_any()
        return columns


def _read(root: str, targets: Sequence[str], header: bool | None, plain: bool) -> Cells:
    try:
        return Cells.read(Path(root), targets, header, plain)
    except NoHeaderError as error:
        last, names = len(error.cells) - 1, names_of(error.cells, {})
        are_numbers = all(name.isdecimal() and int(name) <= last for name in targets)
        setting = "data.header=false" if are_numbers else f"data.header=false data.target={last}"
        advice = f"To name the columns by number, from 0 to {last}, set {setting}."
        if {*targets} <= {*names}:
            advice = f"If that line is a header after all, set data.header=true. {advice}"
        raise UserError(f"{error} {advice}") from None
    except MissingColumnError as error:
        advice = "data.target names the column to predict."
        if header is None:
            advice += " Without a header, data.header=false names the columns 0, 1 and so on."
        raise UserError(f"{error} {advice}") from None


def _is_a_column(values: Array, expected: Expectation) -> bool:
    """A loss gets class numbers as a list, as arrays have them, and all else as [rows, 1]."""
    if not expected.shape or values.dtype.kind == "U":
        return bool(expected.shape)
    return not (are_whole(values) and expected.shape[-1] > max(values.max(), 1))
