"""A table of results as CSV, Markdown or LaTeX, in which users' text stays text."""

import json
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from normscope.data.csv_output import csv_line, for_spreadsheets
from normscope.review import latex

FORMATS = ("csv", "md", "tex")
_NUMBERS = ("count", "metric", "difference", "interval", "p")


class Column(NamedTuple):
    """A mean is followed by one `spread`, and a difference by two: the ends of its interval.

    An `interval` is a difference of which readers see only those ends.
    """

    name: str
    role: Literal[
        "run",
        "status",
        "setting",
        "count",
        "metric",
        "difference",
        "interval",
        "spread",
        "p",
        "note",
    ]
    extra: bool = False  # Shown on the page only when asked for, and written to CSV alone.
    higher_is_better: bool = False
    heading: str | None = None  # For readers, if it is not the name.
    if_blank: str | None = None  # The column whose text readers then get in its place.


class Table(NamedTuple):
    """The page writes the same texts, in page/cells.js and page/exports.js."""

    columns: list[Column]
    rows: list[list[Any]]  # Numbers, texts, and None for a blank.
    caption: str = ""  # One line of our own words.

    def text(self, suffix: str) -> str:
        return {"csv": self._csv, "md": self._markdown, "tex": self._latex}[suffix]()

    def as_dicts(self) -> list[dict[str, Any]]:
        names = [column.name for column in self.columns]
        return [dict(zip(names, row, strict=True)) for row in self.rows]

    def for_a_terminal(self) -> str:
        rows = self._cells(self._to_read(), lambda text: " ".join(text.split()), str)
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, *textwrap.wrap(self.caption, 100)])

    def _csv(self) -> str:
        rows = [[column.name for column in self.columns], *self.rows]
        return for_spreadsheets("".join(",".join(map(_csv_cell, row)) + "\r\n" for row in rows))

    def _markdown(self) -> str:
        kept = self._to_read()
        head, *lines = (
            f"| {' | '.join(row)} |\n" for row in self._cells(kept, _markdown_text, str)
        )
        caption = self.caption and f"\n{self.caption}\n"
        return "".join([head, "|---" * len(kept), "|\n", *lines, caption])

    def _latex(self) -> str:
        """Without the notes, which no page is wide enough for."""
        kept = [index for index in self._to_read() if self.columns[index].role != "note"]
        sides = "".join("r" if self.columns[i].role in _NUMBERS else "l" for i in kept)
        rows = self._cells(kept, latex.text, latex.number)
        head, *lines = (" & ".join(row) + " \\\\\n" for row in rows)
        comments = latex.needs([head, *lines]) + (self.caption and f"% {self.caption}\n")
        opening = f"{comments}\\begin{{tabular}}{{{sides}}}\n\\toprule\n{head}\\midrule\n"
        return f"{opening}{''.join(lines)}\\bottomrule\n\\end{{tabular}}\n"

    def _to_read(self) -> list[int]:
        """A spread shares the cell before it. Blanks alone, or counts of nothing, say nothing."""
        kept = []
        for index, column in enumerate(self.columns):
            nothing = (None, 0) if column.role == "count" else (None, "")
            is_empty = self.rows and all(row[index] in nothing for row in self.rows)
            if not (column.extra or column.role == "spread" or is_empty):
                kept.append(index)
        return kept

    def _cells(
        self, kept: list[int], escaped: Callable[[str], str], set_number: Callable[[str], str]
    ) -> list[list[str]]:
        """The header, then the rows."""
        all_names: list[str | None] = [column.name for column in self.columns]

        def cell(row: list[Any], index: int) -> str:
            if row[index] is None:
                return escaped(
                    dict(zip(all_names, row, strict=True)).get(self.columns[index].if_blank) or ""
                )
            if isinstance(row[index], str):
                return escaped(row[index])
            return set_number(self._number_text(row, index))

        columns = (self.columns[index] for index in kept)
        names = [c.name if c.heading is None else c.heading for c in columns]
        return [list(map(escaped, names)), *([cell(row, i) for i in kept] for row in self.rows)]

    def _is_mean(self, index: int) -> bool:
        return [column.role for column in self.columns[index : index + 2]] == ["metric", "spread"]

    def _number_text(self, row: list[Any], index: int) -> str:
        role, value = self.columns[index].role, row[index]
        if role == "difference":
            return difference_and_interval(*row[index : index + 3])
        if role == "interval":
            return re.sub(
                r"[+-][\d.]+ (?=\[)", "", difference_and_interval(*row[index : index + 3])
            )
        if self._is_mean(index):
            return mean_and_spread(value, row[index + 1])
        if role == "p":
            return "< 0.001" if value < 0.001 else f"{value:.3f}"
        if role == "setting":
            return setting_text(value)
        return f"{value:.4g}" if isinstance(value, float) else str(value)


def escapes(text: str) -> dict[str, str]:
    """By format, where it is not the text itself."""
    found = {"md": _markdown_text(text), "tex": latex.text(text)}
    return {name: written for name, written in found.items() if written != text}


def setting_text(value: float) -> str:
    """A typed value such as 0.99999 keeps its digits. A sampled one is rounded."""
    if abs(value) < 1e6 and value == int(value):
        return str(int(value))
    digits = next((n for n in range(4, 11) if float(f"{value:.{n}g}") == value), 4)
    return f"{value:.{digits}g}"


def mean_and_spread(mean: float, spread: float | None) -> str:
    if not math.isfinite(mean):
        return json.dumps(mean)
    if spread is None:
        return _to_one_place("{}", [mean], None)
    return _to_one_place("{} ± {}", [mean, spread], spread)


def difference_and_interval(difference: float, low: float | None, high: float | None) -> str:
    if not math.isfinite(difference):
        return json.dumps(difference)
    sign = "" if difference < 0 else "+"
    if low is None or high is None:
        return _to_one_place(sign + "{}", [difference], None)
    return _to_one_place(sign + "{} [{}, {}]", [difference, low, high], (high - low) / 2)


def _to_one_place(template: str, values: Sequence[float], spread: float | None) -> str:
    """To two digits of `spread`, or without one to four digits."""
    power = math.floor(math.log10(max(map(abs, values)) or 1))
    last = max(int(f"{spread:.1e}".partition("e")[2]) - 1, power - 5) if spread else power - 3
    exponent = 0 if -4 <= power < 6 else power
    text = template.format(*(f"{v / 10.0**exponent:.{max(exponent - last, 0)}f}" for v in values))
    if not exponent:
        return text
    return f"({text})e{exponent}" if len(values) > 1 else f"{text}e{exponent}"


def _csv_cell(value: Any) -> str:
    """Beside a second cell, because a blank that is alone in its row gets quotes."""
    return csv_line([value if value is None else str(value), ""]).removesuffix(",")


def _markdown_text(text: str) -> str:
    # An underscore inside a word has no meaning in Markdown, and tags are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
