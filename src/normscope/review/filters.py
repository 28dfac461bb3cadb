"""Choosing runs by typed words, such as `optimizer=adam,sgd accuracy>0.7`. As in page/filter.js."""

import math
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from normscope.errors import UserError, some_of
from normscope.review.loaded_run import LoadedRun
from normscope.review.report import Report
from normscope.review.result_columns import tested_first
from normscope.review.settings import as_text, ending_in, setting_of, suggestion, united
from normscope.review.tables import Column

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MOST_VALUES = 8  # In a message.
# As texts, these would be found in `random` or `transformer`.
_JOINING_WORDS = ("and", "or", "not")
_HOW_TO_JOIN = "every word must match. List choices as in seed=0,1, and exclude as in -seed=0."


class Word(NamedTuple):
    """Without a `sign`, it is a text to search for."""

    typed: str
    is_negated: bool
    text: str
    key: str
    sign: str
    value: str


def matching(report: Report, text: str, option: str = "--filter") -> list[LoadedRun]:
    """The runs that match every word, and none that starts with a minus."""
    cells, kept = _cells(report), set(range(len(report.runs)))
    for word in _words(text):
        columns = _columns_named(word.key, list(cells)) if word.sign else []
        found = {row for row in range(len(report.runs)) if _matches(word, columns, cells, row)}
        is_mistyped = word.sign and (not columns or _lacks_its_number(word))
        if word.typed.lower() in _JOINING_WORDS:
            raise UserError(f"{option} has {word.typed}, but {_HOW_TO_JOIN}")
        if not found and (is_mistyped or not word.is_negated):
            raise UserError(f"{option} has {word.typed}, but {_reason(word, columns, cells)}")
        if unknown := _unknown_values(word, columns, cells):
            reason = _reason(word, columns, cells)
            raise UserError(f"{option} has {word.typed}, but no run has {unknown[0]}: {reason}")
        kept = kept - found if word.is_negated else kept & found
        if not kept:
            raise UserError(f"{option} is {text!r}, and {word.typed} leaves no run.")
    return [report.runs[row] for row in sorted(kept)]


def filtered(report: Report, text: str) -> Report:
    """Its labels and columns are those of the runs that remain."""
    if not text.strip():
        return report
    runs = matching(report, text)
    return Report(report.paths, runs, over=report.averaged_keys, results=report.asked_results)


def _words(text: str) -> list[Word]:
    """Quotes keep words together. Spaces around a sign or after a comma do not part them."""
    words = []
    for typed in re.findall(r'(?:\s*(?:[<>!=]=|[<>=])\s*|,\s*|"[^"]*"?|[^\s"])+', text.strip()):
        plain = typed.removeprefix("-").replace('"', "").lower()
        parts = re.fullmatch(r"(.+?)\s*([<>!=]=|[<>=])\s*(.*)", plain)
        key, sign, value = parts.groups() if parts else ("", "", "")
        if plain:
            words.append(
                Word(typed, typed.startswith("-") != (sign == "!="), plain, key, sign, value)
            )
    return words


def _cells(report: Report) -> dict[Column, list[Any]]:
    """The columns of the table, and the settings that all runs share."""
    table = report.runs_table
    cells = {column: [row[i] for row in table.rows] for i, column in enumerate(table.columns)}
    listed = {column.name for column in cells}
    for key in united(entry.settings for entry in report.entries):
        if key not in listed:
            cells[Column(key, "setting", True)] = [setting_of(e, key) for e in report.entries]
    return cells


def _columns_named(key: str, columns: Sequence[Column]) -> list[Column]:
    names = tested_first(ending_in(key, (column.name for column in columns)))
    found = [column for column in columns if column.name in names]
    return [column for column in found if not column.extra] or found


def _matches(
    word: Word, columns: Sequence[Column], cells: dict[Column, list[Any]], row: int
) -> bool:
    if not columns:
        return any(_holds(column, values[row], word.text) for column, values in cells.items())
    values = {column: cells[column][row] for column in columns if cells[column][row] is not None}
    if word.sign in _ORDERS:
        return any(_ORDERS[word.sign](_number(v), _number(word.value)) for v in values.values())
    wanted = [word.value, *word.value.split(",")]
    return any(_is_value(column, value, one) for column, value in values.items() for one in wanted)


def _unknown_values(
    word: Word, columns: Sequence[Column], cells: dict[Column, list[Any]]
) -> list[str]:
    """Those of a list that no run has. A mistyped one would leave its runs out unnoticed."""

    def is_known(text: str) -> bool:
        return any(_is_value(c, v, text) for c in columns for v in cells[c] if v is not None)

    if not columns or word.is_negated or word.sign in _ORDERS or is_known(word.value):
        return []
    return [one.strip() for one in word.value.split(",") if one.strip() and not is_known(one)]


def _holds(column: Column, value: Any, text: str) -> bool:
    """A part of any text that the table shows, or the whole of a result."""
    if column.extra or value is None:
        return False
    if column.role in ("metric", "count"):
        return bool(re.search("[.e]", text)) and _is_value(column, value, text)
    return _is_value(column, value, text) or text in as_text(value).lower()


def _is_value(column: Column, value: Any, text: str) -> bool:
    """As it is stored or as it is shown. A number may be written in any way."""
    if isinstance(value, int | float):
        # A typed setting is shown whole, so that 1 does not stand for 0.99999.
        is_typed = column.role == "setting" and float(f"{value:.10g}") == value
        shown = value if is_typed or isinstance(value, int) else float(f"{value:.4g}")
        return _number(text) in (value, shown) or text.strip() == as_text(value).lower()
    plain = re.sub(r"[\s\"']", "", value.lower())
    alone = re.sub(r"^\[([^,]+)\]$", r"\1", plain)  # `data.target=price` is stored as a list.
    return re.sub(r"[\s']", "", text) in (plain, alone)


def _number(value: Any) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan


def _lacks_its_number(word: Word) -> bool:
    return word.sign in _ORDERS and math.isnan(_number(word.value))


def _reason(word: Word, columns: Sequence[Column], cells: dict[Column, list[Any]]) -> str:
    """Why the word matches no run."""
    if not word.sign:
        return "no run has that text in its name, status, settings or note."
    if not columns:
        names = [column.name for column in cells]
        return f"no setting or result is called {word.key}. {suggestion(word.key, names)}"
    if _lacks_its_number(word):
        return f"{word.sign} needs a number, such as 0.7 or 1e-3."
    values = dict.fromkeys(v for column in columns for v in cells[column] if v is not None)
    numbers = [v for v in values if isinstance(v, int | float) and not math.isnan(v)]
    if len(numbers) > 1 and (word.sign in _ORDERS or len(numbers) > _MOST_VALUES):
        return f"{columns[0].name} is from {min(numbers):.4g} to {max(numbers):.4g}."
    texts = [f"{v:.4g}" if isinstance(v, float) else str(v) for v in values] or ["blank"]
    return f"{columns[0].name} is {some_of(texts, _MOST_VALUES)}."
