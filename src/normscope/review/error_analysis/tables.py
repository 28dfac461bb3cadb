"""The rows of an analysis as tables to read, and as rows of several runs for pandas."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from normscope.data.example_columns import free_name
from normscope.review.error_analysis.analysis import analyses_of
from normscope.review.error_analysis.disagreements import comparisons_of
from normscope.review.error_analysis.intervals import interval_text
from normscope.review.error_analysis.outputs import Rows, as_rows, number_columns, outputs_of
from normscope.review.loaded_run import LoadedRun
from normscope.review.tables import Column, Table


def whole_table(rows: Rows) -> Table:
    """With every digit, and a column for each end of an interval."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    columns = [_column(name, [row.get(name) for row in rows]) for name in names]
    return Table(columns, [[row.get(name) for name in names] for row in rows])


def readable_table(rows: Rows) -> Table:
    """An interval has one cell. Questions are left out if the examples' names hold them."""
    if all(row.get("question", "") in row.get("example", "") for row in rows):
        rows = [{name: cell for name, cell in row.items() if name != "question"} for row in rows]
    table = whole_table([_with_intervals_as_text(row) for row in rows])
    columns = [column._replace(name=_heading(column.name)) for column in table.columns]
    return Table(columns, table.rows)


def example_rows(run: LoadedRun) -> Rows:
    """All of a run's predictions, with numbers as numbers. None stands for a blank."""
    file = run.predictions
    if file is None:
        return []
    numbers, every = number_columns(file, run.entry), np.arange(len(file))
    for output in outputs_of(file, run.entry):
        if output.kind == "amounts" and output.amounts[0].shape[1] == 1:
            numbers += [output.column(role) or "" for role in ("target", "prediction")]
    columns: dict[str, Sequence[Any]] = {"example": file.names}
    for name in file.columns:
        is_number = name in numbers
        heading = free_name(name, ["run"])  # A column of the user's may be called so.
        columns[heading] = file.numbers_or_blanks(name, every) if is_number else file.columns[name]
    return as_rows({"run": [run.entry.name] * len(file)} | columns)


def error_rows(runs: Sequence[LoadedRun]) -> dict[str, Rows]:
    """By the table's name, for those of the runs that have predictions."""
    tables: dict[str, Rows] = defaultdict(list)
    for run in (run for run in runs if run.predictions is not None):
        for analysis in analyses_of(run):
            origin = {"run": run.entry.name, "output": analysis.output.name}
            tables["summary"].append(origin | analysis.summary | {"notes": analysis.notes})
            for name, table in analysis.tables.items():
                tables[name] += [origin | row for row in table.rows]
    return dict(tables)


def disagreement_rows(first: LoadedRun, second: LoadedRun) -> Rows:
    return [
        {"output": comparison.first.name} | row
        for comparison in comparisons_of(first, second)
        for row in comparison.disagreements().rows
    ]


def _heading(name: str) -> str:
    return "95% interval" if name.endswith("_low") else re.sub("^(first|second)_", r"\1 ", name)


def _column(name: str, cells: Sequence[Any]) -> Column:
    if any(isinstance(cell, str) for cell in cells):
        return Column(name, "run")
    return Column(name, "metric")


def _with_intervals_as_text(row: dict[str, Any]) -> dict[str, Any]:
    cells = dict(row)
    for low in (name for name in row if name.endswith("_low")):
        high = cells.pop(f"{low.removesuffix('_low')}_high")
        cells[low] = "" if row[low] is None else interval_text(row[low], high)
    return cells
