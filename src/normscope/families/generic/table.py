"""`data=table`: a CSV or Parquet file with a row for each example."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from normscope.data import accounting
from normscope.data.column_names import MissingColumnError, column_name
from normscope.data.delimited import NoHeaderError
from normscope.data.example_keys import ExampleKeys, common_by_chance, first_of_each
from normscope.data.holdout import split_named
from normscope.data.split_record import earlier_columns, recorded
from normscope.data.splitter import SplitOptions, Splits
from normscope.errors import Problems, UserError, some_of
from normscope.families.columns.cell_keys import cell_keys, joint_keys
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import Column, layout_of
from normscope.families.columns.encoded_rows import JoinedRows, encoded_rows, unknown_cells
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.columns.roles import AUTO, Roles, roles_of, without_choices
from normscope.families.columns.settings import Entry
from normscope.families.columns.texts import Texts
from normscope.families.columns.values import read_values
from normscope.families.columns.whole_columns import WholeColumn, read_whole, whole_columns
from normscope.families.generic.entries import entry
from normscope.families.generic.expectations import Expectation, gradient_factors
from normscope.families.generic.rows import Examples, digest_of
from normscope.families.generic.source import ArrayData, classes_of, split_examples
from normscope.families.generic.table_inputs import TableInputs, entries_of, plainly
from normscope.families.generic.table_targets import read_target, spelled_as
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
        self._scale_targets, self._cells = scale_targets, _read(root, self._names, header)

        problems = Problems()
        entries = entries_of(self._cells, columns or {}, categories, problems)
        entries = [plainly(self._cells, own) for own in entries] if plain_columns else entries
        self._choice = TableInputs(entries, ignore)
        self._all_targets = self._take_targets(problems)
        weights = self._take_weights(sample_weight, problems)
        self._take_ignored(problems)
        self._whole: list[WholeColumn] = []
        self._roles = Roles()
        with problems.noting():
            self._take_whole(inputs or {})
        with problems.noting():
            self._find_roles(group, order_by, plain_split)
        self._choice.leave_out_useless(self._cells, self._roles)
        with problems.noting():
            given = self._given_splits()
            splits = {} if problems.found else self._divide(given, options)
        if problems.found:
            self._fitted(np.arange(len(self._cells.lines)), problems)

        cells, places = self._cells, {"": np.arange(len(self._cells.lines))}
        everything = Examples(
            places, self._all_targets, weights, cells.lines, lambda _, name: f"{name} in {root}"
        )
        examples = {name: everything.only(rows) for name, rows in splits.items()}
        super().__init__(examples, task, None if examples else everything)
        self._train = examples.get("train", everything)
        self.fingerprint = _fingerprint(cells, examples, plain=plain_columns)
        self._identifiers = self._choice.identifiers(cells, self._roles)
        ignored = {name for name, (_, use) in self._choice.others.items() if use == "ignored"}
        kept = [name for name in cells.columns if name in self._identifiers or name not in ignored]
        self._cells = replace(cells, columns={name: cells[name] for name in kept}, keys={})

    @cached_property
    def targets(self) -> dict[str, Target]:
        """For a model that was not consulted: one output for all target columns."""
        return {"": self._target([], None)}

    def first_inputs(self) -> Arrays:
        return {key: values[:] for key, values in super().first_inputs().items()}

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
        own |= {"whole_columns": list(map(asdict, self._whole))} if self._whole else {}
        own |= {"all_columns": list(self._cells.labels), "identifiers": self._identifiers}
        return super().assets() | own

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if "columns" not in assets:
            raise UserError("The run was trained on another kind of data than a table.")
        self._columns = [Column(**column) for column in assets["columns"]]
        self._whole = [WholeColumn(**column) for column in assets.get("whole_columns", [])]
        self._forget_inputs()
        super().adopt(assets)
        for target in self.targets.values():
            name, *others = target.sources or self._names
            for part in self._seen if not others else ():
                part.targets[name] = spelled_as(target.classes, part.targets[name])

    def add_to_account(self) -> None:
        super().add_to_account()
        cells = self._cells
        self._choice.add_to_account(cells.labels, self._whole or self._columns, self._roles)
        if unknown := unknown_cells(self._columns, cells):
            accounting.say(
                f"A category that training did not have becomes zeros: {some_of(unknown, 3)}."
            )

    def identifiers(self, examples: Examples) -> Arrays:
        cells, rows = self._cells, examples.inputs[""]
        texts = {cells.labels[name]: cells[name].only(rows).tolist() for name in self._identifiers}
        return {label: np.array(own, object) for label, own in texts.items()}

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

    def _inputs(self, examples: Examples) -> dict[str, Any]:
        rows = examples.inputs[""]
        return {
            key: values.only(rows) if isinstance(values, JoinedRows) else values[rows]
            for key, values in self._all_inputs.items()
        }

    @cached_property
    def _columns(self) -> list[Column]:
        """A table that is only scored has none until it adopts a run's."""
        return self._fitted(self._train.inputs[""], Problems()) if "train" in self.splits else []

    @cached_property
    def _all_inputs(self) -> dict[str, Any]:
        if self._whole:
            found = read_whole(self._whole, self._cells)
            return {entry("input", name): values for name, values in found.items()}
        return encoded_rows(ColumnEncoder(self._columns, "input"), self._cells)

    def _forget_inputs(self) -> None:
        vars(self).pop("_all_inputs", None)
        self._encoded.clear()

    def _fitted(self, train: Array, problems: Problems) -> list[Column]:
        """Refuses with all `problems`, also those of the task that would only be met later."""
        columns = [] if self._whole else self._choice.fitted(self._cells, train, problems)
        for name, values in self._all_targets.items() if problems.found else ():
            try:
                Target.of(values, self._task, f"{name} in {self._cells.path}")
            except UserError as error:
                problems.add(f"{error} A model whose loss or output decides this needs neither.")
        problems.refuse_if_any()
        return columns

    # The steps of reading. Each takes its columns away from those that could be inputs.

    def _take(self, source: str) -> Entry:
        own = next(each for each in self._choice.entries if each.source == source)
        self._choice.entries = [each for each in self._choice.entries if each.source != source]
        return own

    def _take_targets(self, problems: Problems) -> Arrays:
        """Each is [rows, 1]. The rows without one are dropped from the table."""
        cells, targets = self._cells, {}
        has_all = np.ones(len(cells.lines), bool)
        for name in dict.fromkeys(self._names):
            with problems.noting():
                own, is_lone = self._take(name), len(self._names) == 1
                targets[name], is_given, kind = read_target(cells, own, is_lone=is_lone)
                self._choice.others[name] = (kind, "target")
                if not (has_all := has_all & is_given).any():
                    raise UserError(f"{cells.where(name)}: is the target, but no row has one.")
        if has_all.all() or not has_all.any():
            return targets if has_all.any() else {}
        lines = (f"{cells.path}, line {line}" for line in cells.lines[~has_all])
        accounting.leave_out("rows", f"without a {' or '.join(self._names)}", lines)
        self._cells = cells.only(np.flatnonzero(has_all))
        return {name: values[has_all] for name, values in targets.items()}

    def _take_weights(self, setting: str | None, problems: Problems) -> Arrays:
        cells = self._cells
        if setting == AUTO:
            setting = (
                "sample_weight" if "sample_weight" in cells.columns.keys() - self._names else None
            )
        if setting is None:
            return {}
        with problems.noting():
            name = cells.named("data.sample_weight", setting)
            own = Entry.of(cells, name, None) if name in self._names else self._take(name)
            self._choice.others.setdefault(name, ("number", "weight"))
            weights = read_values(cells, name, "number", own.settings.notation, own).values
            if len(gaps := cells.lines[np.isnan(weights)]):
                raise UserError(
                    f"{cells.where(name)}: has no weight on line {gaps[0]}. Fill it in, or turn "
                    "weights off with data.sample_weight=null."
                )
            accounting.say(
                f"Each row is weighted by its {name}. data.sample_weight=null turns that off."
            )
            return {"": weights.astype(np.float32)}
        return {}

    def _take_ignored(self, problems: Problems) -> None:
        uses = {"split": "the split"}
        for given in self._choice.ignore:
            with problems.noting():
                uses.setdefault(self._cells.named("data.ignore", given), "ignored")
        for name in uses.keys() & {own.source for own in self._choice.entries}:
            self._choice.others[name] = ("", uses[name])
            if self._take(name).is_listed and name != "split":
                accounting.say(f"{name} is in data.ignore, so its other settings have no effect.")

    def _take_whole(self, inputs: Mapping[str, str]) -> None:
        free = {own.source: own for own in self._choice.entries}
        self._whole = whole_columns(self._cells, inputs, free)
        if not self._whole:
            return
        taken, problems = [column.source for column in self._whole], Problems()
        self._choice.entries = [replace(free[name], is_listed=True) for name in taken]
        self._choice.others |= {name: ("", "not taken") for name in free if name not in taken}
        for column in (column for column in self._whole if column.dtype != "string"):
            with problems.noting():
                column.notation = free[column.source].settings.notation
                column.notation = column.numbers(self._cells, free[column.source]).notation
        problems.refuse_if_any()

    def _find_roles(self, group: str | None, order_by: str | None, plain_split: bool) -> None:
        if plain_split:
            without_choices(group, order_by)
            return
        entries = self._choice.entries
        self._roles = roles_of(
            self._cells,
            group,
            order_by,
            targets=self._names,
            inputs={own.source for own in entries if own.is_listed},
            usual_group=earlier_columns().get("group"),
            day_first={own.source: own.settings.day_first for own in entries},
        )

    def _given_splits(self) -> dict[str, Array]:
        cells = self._cells
        if "split" not in cells.labels or "split" in self._names:
            return {"train": np.arange(len(cells.lines))}
        texts = cells["split"]
        names = np.array([split_named(text) or "" for text in texts.distinct.tolist()])
        if "" in names:
            row = np.argmax(names[texts.codes] == "")
            raise UserError(
                f"{cells.path}, line {cells.lines[row]}: split is {texts[row]!r}, but should be "
                "train, validation or test. If the column means something else, rename it."
            )
        return {n: np.flatnonzero((names == n)[texts.codes]) for n in dict.fromkeys(names.tolist())}

    def _divide(self, given: Mapping[str, Array], options: SplitOptions) -> Splits:
        cells, earlier = self._cells, earlier_columns()
        used = sorted({own.source for own in self._choice.entries} & cells.columns.keys())
        classes = classes_of([np.hstack(list(self._all_targets.values()))], self._task)
        keys = self._keys(self._roles, used, classes)
        splits = split_examples(keys, given, options)
        # The rows that an earlier run was trained on are known by the inputs that it had.
        if earlier.get("inputs", used) != used and cells.columns.keys() >= {*earlier["inputs"]}:
            used = earlier["inputs"]
            keys = self._keys(self._roles, used, classes)
        splits = recorded(keys, splits, columns={"inputs": used, "group": self._roles.group})
        accounting.use("rows", sum(map(len, splits.values())))
        return splits

    def _keys(self, roles: Roles, inputs: Sequence[str], classes: Array | None) -> ExampleKeys:
        cells = self._cells
        content, targets = joint_keys(cells, inputs), joint_keys(cells, self._names)
        # Ignored columns count too, so that leaving out an input moves no row to another split.
        others = cells.columns.keys() - {*self._names, *roles.counters, "split", *inputs}
        whole_rows = content + joint_keys(cells, others)
        return ExampleKeys(
            "rows",
            lambda place: f"{cells.path}, line {cells.lines[place]}",
            content,
            drawn_by=first_of_each(content, whole_rows) if others else content,
            classes=classes,
            targets=targets,
            is_common=common_by_chance(content, targets, (cell_keys(cells, n) for n in inputs)),
            **roles.split_keys(cells, content),
        )


def _read(root: str, targets: Sequence[str], header: bool | None) -> Cells:
    try:
        return Cells.read(Path(root), targets, header)
    except NoHeaderError as error:
        numbered = "data.header=false"
        if not all(name.isdecimal() and int(name) < error.width for name in targets):
            numbered += f" data.target={error.width - 1}"
        advice = f"Name the columns by number, from 0 to {error.width - 1}, with {numbered}."
        if all(name[:1].isdecimal() for name in targets):
            advice += " If that line is a header after all, set data.header=true."
        raise UserError(f"{error} {advice}") from None
    except MissingColumnError as error:
        advice = (
            " For a table without a header, data.header=false names the columns 0, 1 and so on."
        )
        raise UserError(
            f"{error} data.target names the column to predict.{advice * (header is None)}"
        ) from None


def _fingerprint(cells: Cells, examples: Mapping[str, Examples], *, plain: bool) -> str:
    """Of the values, which stays when the table is saved anew. With `plain`, of their spelling."""
    of_rows = [(e.inputs[""], np.hstack([*e.targets.values()])) for e in examples.values()]
    if not plain:
        keys = (cell_keys(cells, name) for name in cells.columns)
        return digest_of(chain((places for places, _ in of_rows), keys))
    digest = hashlib.sha256(b"(1,)" + np.array([digest_of([*sum(of_rows, ())])]).tobytes())
    for texts in cells.columns.values():
        digest.update(str((len(texts),)).encode())
        for part in _padded(texts):
            digest.update(part)
    return digest.hexdigest()[:32]


def _padded(texts: Texts) -> Iterator[bytes]:
    """The bytes of a NumPy array of the texts, which could be far too large to hold."""
    width = max(pc.max(pc.utf8_length(texts.cells)).as_py(), 1)
    step = 2**20 // width + 1
    for start in range(0, len(texts), step):
        yield np.array(texts.cells.slice(start, step).to_pylist(), f"U{width}").tobytes()


def _is_a_column(values: Array, expected: Expectation) -> bool:
    """A loss gets class numbers as a list, as arrays have them, and all else as [rows, 1]."""
    if not expected.shape or values.dtype.kind == "U":
        return bool(expected.shape)
    return not (are_whole(values) and expected.shape[-1] > max(values.max(), 1))
