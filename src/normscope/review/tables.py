"""A table of results as CSV, Markdown or LaTeX, in which users' text stays text."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from normscope.data.csv_output import csv_line
from normscope.review import latex

FORMATS = ("csv", "md", "tex")


class Column(NamedTuple):
    name: str
    role: Literal["run", "status", "setting", "count", "metric", "spread", "note"]
    extra: bool = False  # Shown on the page only when asked for, and written to CSV alone.
    higher_is_better: bool = False


class Export(NamedTuple):
    """A table's text in parts, from which the page can leave rows out."""

    head: str
    columns: list[int]  # Those of the table that each row has a cell for.
    rows: list[list[str]]
    joints: tuple[str, str, str]  # What stands before a row, between its cells, and after it.
    foot: str = ""

    def text(self) -> str:
        return self.head + "".join(_line(row, self.joints) for row in self.rows) + self.foot


class Table(NamedTuple):
    columns: list[Column]
    rows: list[list[Any]]  # Numbers, texts, and None for a blank.

    def export(self, suffix: str) -> Export:
        return {"csv": self._csv, "md": self._markdown, "tex": self._latex}[suffix]()

    def _csv(self) -> Export:
        names = [column.name for column in self.columns]
        head, *rows = ([_csv_cell(value) for value in row] for row in (names, *self.rows))
        joints = ("", ",", "\r\n")
        return Export(_line(head, joints), list(range(len(names))), rows, joints)

    def _markdown(self) -> Export:
        kept, joints = self._for_reading(), ("| ", " | ", " |\n")
        head, *rows = self._cells(kept, is_latex=False)
        return Export(_line(head, joints) + "|---" * len(kept) + "|\n", kept, rows, joints)

    def _latex(self) -> Export:
        """Without the notes, which no page is wide enough for, and without counts of nothing."""
        kept = [
            index
            for index in self._for_reading()
            if self.columns[index].role != "note"
            and (self.columns[index].role != "count" or any(row[index] for row in self.rows))
        ]
        sides = "".join("r" if self.columns[i].role in ("count", "metric") else "l" for i in kept)
        joints = ("", " & ", " \\\\\n")
        head, *rows = self._cells(kept, is_latex=True)
        needs = latex.needs(cell for row in (head, *rows) for cell in row)
        opening = f"{needs}\\begin{{tabular}}{{{sides}}}\n\\toprule\n"
        closing = "\\bottomrule\n\\end{tabular}\n"
        return Export(f"{opening}{_line(head, joints)}\\midrule\n", kept, rows, joints, closing)

    def _for_reading(self) -> list[int]:
        """A spread shares the cell of its mean."""
        return [i for i, c in enumerate(self.columns) if not c.extra and c.role != "spread"]

    def _cells(self, kept: list[int], *, is_latex: bool) -> list[list[str]]:
        """The header, then the rows."""
        means = {index - 1 for index, c in enumerate(self.columns) if c.role == "spread"}
        escaped = latex.text if is_latex else _markdown_text

        def cell(row: list[Any], index: int) -> str:
            value = row[index]
            if value is None or isinstance(value, str):
                return escaped(value or "")
            if index in means:
                number = mean_and_spread(value, row[index + 1])
            elif not isinstance(value, float):
                number = str(value)
            else:
                is_setting = self.columns[index].role == "setting"
                number = setting_text(value) if is_setting else f"{value:.4g}"
            return latex.number(number) if is_latex else number

        names = [self.columns[i].name.removesuffix(" mean" if i in means else "") for i in kept]
        return [list(map(escaped, names)), *([cell(row, i) for i in kept] for row in self.rows)]


def setting_text(value: float) -> str:
    """A typed value such as 0.99999 keeps its digits. A sampled one is rounded."""
    digits = next((n for n in range(4, 9) if float(f"{value:.{n}g}") == value), 4)
    return f"{value:.{digits}g}"


def mean_and_spread(mean: float, spread: float | None) -> str:
    """Two digits of the spread, and the mean to the same place. Alone, the mean has four digits."""
    if not math.isfinite(mean):
        return json.dumps(mean)
    power = math.floor(math.log10(max(abs(mean), spread or 0) or 1))
    last = max(int(f"{spread:.1e}".partition("e")[2]) - 1, power - 5) if spread else power - 3
    exponent = 0 if -4 <= power < 6 else power
    values = [mean] if spread is None else [mean, spread]
    text = " ± ".join(f"{value / 10.0**exponent:.{max(exponent - last, 0)}f}" for value in values)
    if not exponent:
        return text
    return f"{text}e{exponent}" if spread is None else f"({text})e{exponent}"


def _line(cells: Sequence[str], joints: tuple[str, str, str]) -> str:
    return joints[0] + joints[1].join(cells) + joints[2]


def _csv_cell(value: Any) -> str:
    """Beside a second cell, because a blank that is alone in its row gets quotes."""
    return csv_line([value if value is None else str(value), ""]).removesuffix(",")


def _markdown_text(text: str) -> str:
    # An underscore inside a word has no meaning in Markdown, and tags are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
