"""Which of a table's columns are inputs, and the account of what becomes of each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from normscope.data import accounting
from normscope.errors import Problems, UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import Column
from normscope.families.columns.fitting import WIDEST_ONE_HOT, fitted_column, is_constant
from normscope.families.columns.identifiers import is_named_as_an_identifier
from normscope.families.columns.kinds import LEFT_OUT, has_sentences, kind_of, plain_kind
from normscope.families.columns.roles import Roles
from normscope.families.columns.settings import Entry, list_override
from normscope.families.columns.whole_columns import WholeColumn
from normscope.interface import Array

_NAMES_OF_MARKS = {".": "points", ",": "commas"}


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


def plainly(cells: Cells, entry: Entry) -> Entry:
    """For `data.plain_columns`: a number or a category, unless the user has chosen otherwise."""
    if entry.source not in cells.columns:
        return entry
    kind = kind_of(cells, entry) if entry.settings.given else plain_kind(cells[entry.source])
    kind = entry.settings.kind or ("category" if kind == "text" else kind)
    usual: dict[str, Any] = {"decimal": "point"} if kind in ("number", "buckets") else {}
    usual |= {"missing": [], "exact": True} if kind == "category" else {}
    changes = {key: value for key, value in usual.items() if key not in entry.settings.given}
    return replace(entry, settings=entry.settings.model_copy(update={"kind": kind, **changes}))


@dataclass
class TableInputs:
    """`entries` are the columns that could be inputs. `ignore` is that setting."""

    entries: list[Entry]
    ignore: Sequence[str]
    # By column, for those that are no inputs: its kind, and its use.
    others: dict[str, tuple[str, str]] = field(default_factory=dict)

    def leave_out_useless(self, cells: Cells, roles: Roles) -> None:
        """Constants and identifiers, unless the user has asked for them.

        A counter stays if the table has nothing else.
        """
        useless = {}
        for entry in self.entries:
            if not entry.is_listed and entry.source in cells.columns:
                kind, texts = kind_of(cells, entry), cells[entry.source]
                if entry.source in roles.identifiers and not has_sentences(texts):
                    useless[entry.source] = "identifier"
                elif kind in LEFT_OUT:
                    useless[entry.source] = kind
        if len(useless) == len(self.entries):
            numbers = [name for name in roles.identifiers if plain_kind(cells[name]) == "number"]
            useless = {name: kind for name, kind in useless.items() if name not in numbers}
        self.others |= {name: (kind, "left out") for name, kind in useless.items()}
        self.entries = [entry for entry in self.entries if entry.source not in useless]

    def identifiers(self, cells: Cells, roles: Roles) -> list[str]:
        """The columns that say which row it is, or whose, and so go with its prediction."""
        names = []
        for name in cells.columns:
            kind, use = self.others.get(name, ("", "input"))
            if use == "ignored":
                kind = kind_of(cells, Entry.of(cells, name, None))
            is_named = use in ("ignored", "not taken") and is_named_as_an_identifier(name)
            if name in roles.identifiers or kind == "identifier" or is_named:
                names.append(name)
        return names

    def fitted(self, cells: Cells, train: Array, problems: Problems) -> list[Column]:
        """`train` has the training rows' places. What is the same in all of them is left out."""
        columns = []
        unreadable = [entry.source for entry in self.entries if entry.source in cells.unreadable]
        if unreadable:
            reasons = " ".join(cells.unreadable[name] for name in unreadable[:5])
            setting = list_override("data.ignore", [*map(str, self.ignore), *unreadable])
            problems.add(f"{reasons} Leave out what cannot be read with {setting}.")
        for entry in (entry for entry in self.entries if entry.source not in unreadable):
            with problems.noting():
                column = fitted_column(cells, entry, kind_of(cells, entry), train)
                if entry.is_listed or entry.settings.kind or not is_constant(column, cells, train):
                    columns.append(column)
                else:
                    self.others[entry.source] = (column.kind, "left out, constant in training")
        if not (columns or problems.found):
            useless = [f"{n} ({kind})" for n, (kind, use) in self.others.items() if "left" in use]
            raise UserError(
                f"{cells.path} has no column left as an input, besides the target"
                + (f" and {some_of(useless)}." if useless else ".")
            )
        return columns

    def add_to_account(
        self, labels: Mapping[str, str], taken: Collection[Column | WholeColumn], roles: Roles
    ) -> None:
        rows = []
        for name, label in labels.items():
            uses = [_kind_and_use(column) for column in taken if column.source == name]
            splits = [("group", roles.group), ("order", roles.order_by)]
            more = "".join(f", the split's {role}" for role, column in splits if column == name)
            for kind, use in uses or [self.others.get(name, ("", "not taken"))]:
                rows.append((label, kind, use + more))
        accounting.list_columns(rows)


def _kind_and_use(column: Column | WholeColumn) -> tuple[str, str]:
    if isinstance(column, WholeColumn):
        return "text" if column.dtype == "string" else "number", "input, as it is"
    notes, notation = ["input"], column.notation
    if column.kind == "date":
        notes.append(" + ".join(["trend", *column.cycles]))
        notes += {True: ["day first"], False: ["month first"], None: []}[notation.day_first]
    if column.ids:
        is_cut = column.kind == "category" and column.ids == WIDEST_ONE_HOT
        what = "words" if column.kind == "text" else "values"
        notes.append(f"{'the commonest ' * is_cut}{column.ids:,} {what}")
    notes += [f"in {notation.unit}"] if notation.unit else []
    for mark, meaning in notation.marks.items():
        if (mark, meaning) in ((".", "thousands"), (",", "thousands"), (",", "decimal")):
            notes.append(f"{meaning} {_NAMES_OF_MARKS[mark]}")
    return column.kind, ", ".join(notes + ["with gaps"] * column.has_gaps)
