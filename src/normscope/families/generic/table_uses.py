"""What each of a table's columns is used for: as a target, a weight, an input, or not at all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.column_names import column_name
from normscope.data.split_record import earlier_columns
from normscope.errors import Problems, UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import Column
from normscope.families.columns.fitting import fitted_column, is_constant
from normscope.families.columns.identifiers import is_named_as_an_identifier
from normscope.families.columns.kinds import LEFT_OUT, has_sentences, kind_of, plain_kind
from normscope.families.columns.roles import AUTO, Roles, roles_of
from normscope.families.columns.settings import Entry, list_override
from normscope.families.columns.summary import kind_and_use
from normscope.families.columns.values import read_values
from normscope.families.columns.whole_columns import WholeColumn, whole_columns
from normscope.families.generic.table_targets import read_target
from normscope.interface import Array, Arrays

_IGNORED, _NOT_TAKEN, _LEFT_OUT = "ignored", "not taken", "left out"


def entries_of(
    cells: Cells, columns: Mapping[str, Any], categories: Sequence[str], problems: Problems
) -> list[Entry]:
    """At least one for every column, in the table's order. The arguments are those settings."""
    listed, as_categories = [], []
    for name, given in columns.items():
        with problems.noting():
            listed.append(Entry.of(cells, name, given))
    for name in categories:
        with problems.noting():
            as_categories.append(cells.named("data.categories", name))
    return [
        entry
        for source in cells.labels
        for entry in [own for own in listed if own.source == source]
        or [Entry.of(cells, source, "category" if source in as_categories else None)]
    ]


class ColumnUses:
    """At first every column is among the `inputs`. Each `take_` method takes some away."""

    def __init__(self, cells: Cells, entries: Sequence[Entry], problems: Problems) -> None:
        self.cells, self.inputs, self._problems = cells, list(entries), problems
        self.target_names: list[str] = []
        self.targets: Arrays = {}  # Each is [rows, 1].
        self.weights: Arrays = {}
        self.whole: list[WholeColumn] = []
        self.roles = Roles()
        self.ignore: list[str] = []
        self._others: dict[str, tuple[str, str]] = {}  # The kind and use of what is no input.

    def take_targets(self, names: Sequence[str]) -> None:
        """The rows without one are dropped from the table."""
        cells, targets, self.target_names = self.cells, {}, list(names)
        has_all = np.ones(len(cells.lines), bool)
        for name in dict.fromkeys(names):
            with self._problems.noting():
                entry = self._take(name, "", "target")
                values, is_given, kind = read_target(cells, entry, is_lone=len(names) == 1)
                if not (has_all & is_given).any():
                    raise UserError(f"{cells.where(name)}: is the target, but no row has one.")
                targets[name], has_all = values, has_all & is_given
                self._others[name] = (kind, "target")
        self.targets = {name: values[has_all] for name, values in targets.items()}
        if not has_all.all():
            lines = (f"{cells.path}, line {line}" for line in cells.lines[~has_all])
            accounting.leave_out("rows", f"without a value for {' or '.join(names)}", lines)
            self.cells = cells.only(np.flatnonzero(has_all))

    def take_weights(self, setting: str | None) -> None:
        """`setting` is `data.sample_weight`."""
        cells, free = self.cells, {entry.source for entry in self.inputs}
        if setting is None or (setting == AUTO and "sample_weight" not in free):
            return
        with self._problems.noting():
            name = (
                "sample_weight" if setting == AUTO else cells.named("data.sample_weight", setting)
            )
            entry = self._take(name, "number", "weight") if name in free else Entry.of(cells, name)
            weights = read_values(cells, name, "number", entry.settings.notation, entry).values
            if len(gaps := cells.lines[np.isnan(weights)]):
                raise UserError(
                    f"{cells.where(name)}: has no weight on line {gaps[0]}. Fill it in, or turn "
                    "weights off with data.sample_weight=null."
                )
            accounting.say(
                f"Each row is weighted by its {name}. data.sample_weight=null turns that off."
            )
            self.weights = {"": weights.astype(np.float32)}

    def take_ignored(self, ignore: Sequence[str]) -> None:
        self.ignore = [column_name(str(given)) for given in ignore]
        for name in dict.fromkeys(entry.source for entry in self.inputs):
            if name == "split":
                self._take(name, "", "the split")
            elif name in self.ignore and self._take(name, "", _IGNORED).is_listed:
                accounting.say(f"{name} is in data.ignore, so its other settings have no effect.")

    def take_all_but_whole(self, inputs: Mapping[str, str]) -> None:
        """If the model takes columns whole, as `data.inputs` says, it takes no others."""
        free = {entry.source: entry for entry in self.inputs}
        with self._problems.noting():
            self.whole = whole_columns(self.cells, inputs, free)
        if not inputs:
            return
        taken = [column.source for column in self.whole]
        self.inputs = [replace(free[name], is_listed=True) for name in taken]
        self._others |= {name: ("", _NOT_TAKEN) for name in free if name not in taken}
        for column in self.whole:
            with self._problems.noting():
                column.fit(self.cells, free[column.source])

    def find_roles(self, group: str | None, order_by: str | None) -> None:
        with self._problems.noting():
            self.roles = roles_of(
                self.cells,
                group,
                order_by,
                targets=self.target_names,
                inputs={entry.source for entry in self.inputs if entry.is_listed},
                usual_group=earlier_columns().get("group"),
                day_first={entry.source: entry.settings.day_first for entry in self.inputs},
            )

    def take_useless(self) -> None:
        """Constants and identifiers, unless the user has asked for them."""
        cells, identifiers, useless = self.cells, self.roles.identifiers, {}
        for entry in self.inputs:
            if entry.is_listed or entry.source in cells.unreadable:
                continue
            if entry.source in identifiers and not has_sentences(cells[entry.source]):
                useless[entry.source] = "identifier"
            elif (kind := kind_of(cells, entry)) in LEFT_OUT:
                useless[entry.source] = kind
        has_nothing_else = len(useless) == len(self.inputs)
        for name, kind in useless.items():
            is_a_counter = name in identifiers and plain_kind(cells[name]) == "number"
            if not (is_a_counter and has_nothing_else):
                self._take(name, kind, _LEFT_OUT)

    def identifiers(self) -> list[str]:
        """The columns that say which row it is, or whose, and so go with its prediction."""
        names = []
        for name in self.cells.columns:
            kind, use = self._others.get(name, ("", "input"))
            if use in (_IGNORED, _NOT_TAKEN):
                is_named = is_named_as_an_identifier(name)
                kind = "identifier" if is_named else kind_of(self.cells, Entry.of(self.cells, name))
            if kind == "identifier" or name in self.roles.identifiers:
                names.append(name)
        return names

    def forget_ignored(self, but: Collection[str]) -> None:
        """Only the split needs them."""
        dropped = {name for name, (_, use) in self._others.items() if use == _IGNORED} - {*but}
        kept = {name: texts for name, texts in self.cells.columns.items() if name not in dropped}
        self.cells = replace(self.cells, columns=kept, keys={})

    def check_for_training(self, *, needs_variety: bool) -> None:
        """Unlike a new run, a table that is only scored may lack ignored columns, or variety."""
        for name in self.ignore:
            with self._problems.noting():
                self.cells.named("data.ignore", name)
        are_constant = [(own == own[0]).all() for own in self.targets.values()]
        if needs_variety and are_constant and all(are_constant):
            self._problems.add(
                f"{self.cells.where(some_of(self.targets))}: is the target, but has the same value "
                "in every row. Choose another data.target."
            )

    def fitted(self, train: Array) -> list[Column]:
        """`train` has the training rows' places. What is the same in all of them is left out."""
        cells, columns, problems = self.cells, [], self._problems
        unreadable = [entry.source for entry in self.inputs if entry.source in cells.unreadable]
        if unreadable:
            reasons = " ".join(cells.unreadable[name] for name in unreadable[:5])
            setting = list_override("data.ignore", [*self.ignore, *unreadable])
            problems.add(f"{reasons} Leave out what cannot be read with {setting}.")
        for entry in (entry for entry in self.inputs if entry.source not in unreadable):
            with problems.noting():
                column = fitted_column(cells, entry, kind_of(cells, entry), train)
                if entry.is_listed or entry.settings.kind or not is_constant(column, cells, train):
                    columns.append(column)
                else:
                    self._others[entry.source] = (column.kind, f"{_LEFT_OUT}, constant in training")
        if not (columns or problems.found):
            useless = [
                f"{n} ({kind})" for n, (kind, use) in self._others.items() if _LEFT_OUT in use
            ]
            rest = f" and {some_of(useless)}" if useless else ""
            problems.add(f"{cells.path} has no column left as an input, besides the target{rest}.")
        return columns

    def add_to_account(self, taken: Collection[Column | WholeColumn]) -> None:
        rows, roles = [], [("group", self.roles.group), ("order", self.roles.order_by)]
        for name, label in self.cells.labels.items():
            uses = [kind_and_use(column) for column in taken if column.source == name]
            more = "".join(f", the split's {role}" for role, column in roles if column == name)
            for kind, use in uses or [self._others.get(name, ("", _NOT_TAKEN))]:
                rows.append((label, kind, use + more))
        accounting.list_columns(rows)
        for name, (kind, _) in self._others.items():
            if kind == "identifier" and not is_named_as_an_identifier(name):
                texts = self.cells[name]
                setting = Entry.of(self.cells, name).override({"kind": plain_kind(texts)})
                accounting.say(
                    f"{name} seems only to tell rows apart, with values such as {texts[0][:40]!r}. "
                    f"{setting} makes it an input."
                )

    def _take(self, source: str, kind: str, use: str) -> Entry:
        taken = next(entry for entry in self.inputs if entry.source == source)
        self.inputs = [entry for entry in self.inputs if entry.source != source]
        self._others[source] = (kind, use)
        return taken
