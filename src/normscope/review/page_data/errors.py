"""The page's error analysis. It is computed on all rows, and only its lists are cut short."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Any

from normscope.errors import UserError
from normscope.review.error_analysis.analysis import Analysis, analyses_of
from normscope.review.error_analysis.breakdowns import Breakdown, rows_of
from normscope.review.error_analysis.disagreements import comparisons_of
from normscope.review.error_analysis.outputs import Output, Rows
from normscope.review.error_analysis.tables import readable_table
from normscope.review.loaded_run import LoadedRun
from normscope.review.page_data.comparisons import nearest_pairs
from normscope.review.page_data.encoding import as_float32, held_key
from normscope.review.page_data.samples import PICTURE_BYTES, sample_items
from normscope.review.report import Report
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import to_json
from normscope.runs.samples import read_worst

# In one table, one list of examples and one chart.
_MOST_ROWS, _MOST_EXAMPLES, _MOST_POINTS = 1000, 100, 3000
# In a whole report file, whose runs share them.
_HELD_ROWS, _HELD_EXAMPLES, _HELD_POINTS = 5000, 10_000, 50_000
_HELD_PAIRS, _HELD_DISAGREEMENTS = 300, 5000
_SHORTEST_LIST = 3
_CHARTED = ("calibration", "distribution")


def errors(runs: Sequence[LoadedRun]) -> Any:
    analysed = _or_the_reason(runs, lambda: _errors(runs[0], _MOST_ROWS, _MOST_POINTS))
    return analysed | worst_pictures(runs[0], PICTURE_BYTES)


def worst_pictures(run: LoadedRun, budget: int) -> dict[str, Any]:
    """As many as fit into `budget` bytes."""
    worst = read_worst(RunDirectory(run.entry.path))
    pictured = worst if any(sample.picture for sample in worst) else []
    items = sample_items(pictured, run.entry.path, budget)
    if items and len(items[0]["png"]) * 3 // 4 > budget:  # The first is there in any case.
        items = []
    return {"pictures": items, "storedPictures": len(pictured)}


def examples(runs: Sequence[LoadedRun], output: str, selection: Sequence[Any]) -> Any:
    def listed() -> dict[str, Any]:
        outputs = {analysis.output.name: analysis.output for analysis in analyses_of(runs[0])}
        return _examples(outputs[output], selection, _MOST_EXAMPLES) if output in outputs else {}

    return _or_the_reason(runs, listed)


def disagreements(
    first: Sequence[LoadedRun], second: Sequence[LoadedRun], most: int = _MOST_EXAMPLES
) -> Any:
    def compared() -> dict[str, Any]:
        outputs = [
            {
                "name": comparison.first.name,
                "verdict": comparison.verdict,
                "counts": _table(comparison.counts, _MOST_ROWS),
                "lists": {
                    outcome: {"count": len(places)} | _cells(comparison.examples(outcome, most))
                    for outcome, places in comparison.outcomes.items()
                },
            }
            for comparison in comparisons_of(first[0], second[0])
        ]
        return {"outputs": outputs}

    return _or_the_reason([*first, *second], compared)


def held_errors(report: Report) -> dict[str, Any]:
    count = max(len(_tested(report)), 1)
    rows, points = min(_HELD_ROWS // count, _MOST_ROWS), min(_HELD_POINTS // count, _MOST_POINTS)

    def held(run: LoadedRun) -> Any:
        return _or_the_reason([run], lambda: _errors(run, max(rows, 20), max(points, 100)))

    return {held_key([index]): held(run) for index, run in enumerate(report.runs)}


def held_examples(report: Report) -> dict[str, Any]:
    """For each run, the lists behind the first rows of its tables."""
    runs = _tested(report)

    def held(run: LoadedRun) -> Any:
        return _or_the_reason([run], lambda: _lists(run, _HELD_EXAMPLES // len(runs)))

    return {held_key([index]): held(run) for index, run in runs.items()}


def held_disagreements(report: Report) -> dict[str, Any]:
    """Each pair in one order, that of the table."""
    runs = _tested(report)
    pairs = nearest_pairs(report.runs_table, runs, _HELD_PAIRS)
    most = min(_HELD_DISAGREEMENTS // (5 * max(len(pairs), 1)), _MOST_EXAMPLES)  # Of 5 outcomes.
    return {held_key([a], [b]): disagreements([runs[a]], [runs[b]], most) for a, b in pairs}


def _tested(report: Report) -> dict[int, LoadedRun]:
    """By their indices, the runs whose predictions can be read."""
    runs = {}
    for index, run in enumerate(report.runs):
        try:
            if run.predictions is not None:
                runs[index] = run
        except UserError:  # The run's own answer says why.
            continue
    return runs


def _or_the_reason(runs: Iterable[LoadedRun], answer: Callable[[], dict[str, Any]]) -> Any:
    """A page may be passed on, so a message names a file by its run rather than by its path."""
    try:
        return to_json(answer())
    except UserError as error:
        message = str(error)
        for run in runs:
            message = message.replace(f"{run.entry.path}/", f"{run.entry.name}/")
        return {"message": message}


def _errors(run: LoadedRun, most_rows: int, most_points: int) -> dict[str, Any]:
    return {"outputs": [_analysis(one, most_rows, most_points) for one in analyses_of(run)]}


def _analysis(analysis: Analysis, most_rows: int, most_points: int) -> dict[str, Any]:
    tables, matrix = analysis.tables, analysis.matrix
    answer: dict[str, Any] = {
        "name": analysis.output.name,
        "score": analysis.output.score_name,
        "verdict": analysis.verdict,
        "method": analysis.method,
        "notes": analysis.notes,
        "order": analysis.order,
        "tables": [_table(t, most_rows) for name, t in tables.items() if name not in _CHARTED],
    }
    answer |= {name: tables[name]._asdict() for name in _CHARTED if name in tables}
    if matrix:
        answer["matrix"] = matrix._asdict() | {"counts": matrix.counts.tolist()}
    if analysis.output.kind == "amounts":
        truths, answers, count = analysis.points(most_points)
        answer["points"] = {"x": as_float32(truths), "y": as_float32(answers), "count": count}
    return answer


def _table(table: Breakdown, most: int) -> dict[str, Any]:
    described = {"name": table.name, "title": table.title, "method": table.method}
    sizes = {"count": len(table.rows), "keys": len(table.keys)}
    return described | sizes | _cells(table.rows[:most], exact=table.keys)


def _cells(rows: Rows, exact: Sequence[str] = ()) -> dict[str, Any]:
    """Numbers keep no more digits than the page can use, except in the `exact` columns."""

    def short(name: str, cell: Any) -> Any:
        return float(f"{cell:.6g}") if isinstance(cell, float) and name not in exact else cell

    table = readable_table([{name: short(name, c) for name, c in row.items()} for row in rows])
    columns = [[column.name, column.role] for column in table.columns]
    return {"columns": columns, "rows": table.rows}


def _examples(output: Output, selection: Sequence[Any], most: int) -> dict[str, Any]:
    rows = rows_of(output, selection)
    return {"count": len(rows)} | _cells(output.examples(rows[:most]))


def _lists(run: LoadedRun, budget: int) -> dict[str, Any]:
    """About `budget` examples: a fifth for the worst, and the rest for the tables in turn."""
    analyses, lists = analyses_of(run), []
    budget //= len(analyses)
    for analysis in analyses:
        by_table = (
            [[table.name, *(row[key] for key in table.keys)] for row in table.rows[:_MOST_ROWS]]
            for table in analysis.tables.values()
            if table.keys
        )
        selections = [one for turn in zip_longest(*by_table) for one in turn if one]
        each = min(max(budget // max(len(selections), 1), _SHORTEST_LIST), _MOST_EXAMPLES)
        wanted = [(["worst"], min(max(budget // 5, _SHORTEST_LIST), _MOST_EXAMPLES))]
        wanted += [(selection, each) for selection in selections[: budget // each]]
        for selection, most in wanted:
            key = {"output": analysis.output.name, "selection": selection}
            lists.append(key | _examples(analysis.output, selection, most))
    return {"lists": lists}
