"""A column's kind and use, in the words of the table that a run prints."""

from normscope.families.columns.column import Column
from normscope.families.columns.fitting import WIDEST_ONE_HOT
from normscope.families.columns.whole_columns import WholeColumn

_NAMES_OF_MARKS = {".": "points", ",": "commas"}


def kind_and_use(column: Column | WholeColumn) -> tuple[str, str]:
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
