"""`normscope errors RUN [OTHER]`."""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from normscope.commands.output_files import (
    FIGURES,
    add_output_options,
    check_output,
    kind_of,
    table_bytes,
    write_outputs,
)
from normscope.errors import UserError, suggest
from normscope.files import local_path
from normscope.loggers.console import Console
from normscope.review.error_analysis.analysis import Analysis, analyses_of
from normscope.review.error_analysis.breakdowns import Breakdown
from normscope.review.error_analysis.disagreements import Comparison, comparisons_of
from normscope.review.error_analysis.outputs import Rows
from normscope.review.error_analysis.tables import readable_table, whole_table
from normscope.review.loaded_run import LoadedRun
from normscope.review.report import load_report
from normscope.review.tables import FORMATS
from normscope.runs.metrics import to_json

_PRINTED_ROWS = 10


class Part(NamedTuple):
    """What is said of one output of the model."""

    output: str
    sentences: list[str]
    summary: dict[str, Any]
    tables: list[Breakdown]  # With all of their rows.


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    _check(options)
    first, *other = _runs([options.run, *filter(None, [options.other])])
    analyses = analyses_of(first)
    if other:
        parts = [_of_two_runs(one, first, *other) for one in comparisons_of(first, *other)]
    else:
        parts = list(map(_of_one_run, analyses))
    name = _chosen_table(parts, options.table)
    write_outputs(
        options.output,
        lambda kind: (
            _figure(analyses, kind)
            if kind in FIGURES
            else _table_file(parts, name, kind, options.top)
        ),
    )
    if options.json:
        answers = [_as_json(part, options.table, options.top) for part in parts]
        print(json.dumps(to_json(answers), indent=1))
        return 0
    console = Console()
    for part in parts:
        _print(console, part, options.table, options.top or _PRINTED_ROWS)
    for path in dict.fromkeys(options.output):
        console.say(f"Wrote {path}" + ("" if kind_of(path) in FIGURES else f", the table {name}"))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "normscope errors",
        description="Show what a run gets wrong on its test examples, or where two runs disagree.",
    )
    add = parser.add_argument
    add("run", type=local_path, metavar="RUN", help="a run directory")
    add("other", type=local_path, metavar="OTHER", nargs="?", help="a run on the same data")
    add("--json", action="store_true", help="print the analysis as JSON")
    add_output_options(parser, "a table as .csv, .md or .tex, or the figure as .pdf, .svg or .png")
    add("--table", metavar="NAME", help="the one table to print and to write, such as confusions")
    add("--top", type=int, metavar="N", help="the most rows of a table (10 when printed, else all)")
    return parser


def _check(options: argparse.Namespace) -> None:
    if options.top is not None and options.top < 1:
        raise UserError(f"--top is {options.top}, but should be 1 or more.")
    for path in options.output:
        check_output(path, (*FORMATS, *FIGURES), options.overwrite)
        if options.other and kind_of(path) in FIGURES:
            raise UserError(f"{path} would be a figure of one run. Leave out {options.other}.")


def _runs(paths: Sequence[Path]) -> list[LoadedRun]:
    runs = []
    for path in paths:
        found = load_report([path]).runs
        if len(found) > 1:
            raise UserError(
                f"{path} holds {len(found)} runs, but should be one, such as "
                f"{found[0].entry.path}. The page of normscope report has the errors of them all."
            )
        found[0].entry.name = str(path)
        runs += found
    return runs


def _of_one_run(analysis: Analysis) -> Part:
    tables = [*analysis.tables.values(), analysis.worst()]
    sentences = [f"{analysis.verdict} {analysis.method}".strip(), *analysis.notes]
    summary = analysis.summary | {"notes": analysis.notes}
    return Part(analysis.output.name, sentences, summary, [one for one in tables if one.rows])


def _of_two_runs(comparison: Comparison, first: LoadedRun, second: LoadedRun) -> Part:
    names = {"first": first.entry.name, "second": second.entry.name}
    sides = f"The first is {names['first']}, and the second is {names['second']}."
    summary = names | {"shared": len(comparison.first_rows), "score": comparison.first.score}
    tables = [comparison.counts, comparison.disagreements()]
    return Part(comparison.first.name, [comparison.verdict, sides], summary, tables)


def _chosen_table(parts: Sequence[Part], name: str | None) -> str:
    names = [table.name for part in parts for table in part.tables]
    if name is not None and name not in names:
        raise UserError(f"--table is {name!r}, which this analysis lacks. {suggest(name, names)}")
    return name or next(iter(names), "")


def _first_rows(table: Breakdown, most: int | None) -> Rows:
    """Bins are never left out, and each outcome of two runs gets its share of the rows."""
    if table.name in ("calibration", "distribution", "ranges", "outcomes"):
        return table.rows
    by_kind: dict[str, Rows] = defaultdict(list)
    for row in table.rows:
        by_kind[row.get("outcome") or row.get("by") or ""].append(row)
    return [row for rows in by_kind.values() for row in rows[:most]]


def _as_json(part: Part, only: str | None, most: int | None) -> dict[str, Any]:
    tables = {t.name: _first_rows(t, most) for t in part.tables if only in (None, t.name)}
    return {"output": part.output} | part.summary | tables


def _table_file(parts: Sequence[Part], name: str, kind: str, most: int | None) -> bytes:
    rows = [
        ({"output": part.output} if part.output else {}) | row
        for part in parts
        for table in part.tables
        if table.name == name
        for row in _first_rows(table, most)
    ]
    if not rows:
        raise UserError(f"There is no .{kind} file to write, since the table has no rows.")
    method = next(table.method for part in parts for table in part.tables if table.name == name)
    table = whole_table(rows) if kind == "csv" else readable_table(rows)
    return table_bytes(table._replace(caption=" ".join(method.split())), kind)


def _figure(analyses: Sequence[Analysis], kind: str) -> bytes:
    # Imported here, because matplotlib takes longer to load than the analysis takes.
    from normscope.review.figures.errors import draw_errors
    from normscope.review.figures.panels import file_content

    return file_content(lambda: draw_errors(analyses), kind)


def _print(console: Console, part: Part, only: str | None, most: int) -> None:
    if part.output:
        console.say(f"The output {part.output}", "bold underline")
    console.say("\n".join(part.sentences) + "\n")
    for table in (t for t in part.tables if t.rows and only in (None, t.name)):
        rows = _first_rows(table, most)
        count = f", {len(rows)} of {len(table.rows):,} rows" if len(rows) < len(table.rows) else ""
        console.say(f"{table.title} (--table {table.name}{count})", "bold")
        console.say(readable_table(rows)._replace(caption=table.method).for_a_terminal() + "\n")
