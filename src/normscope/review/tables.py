"""A table of results, and its rows as CSV and Markdown in which users' text stays text."""

import re
from typing import Any, Literal, NamedTuple

from normscope.data.csv_output import as_plain_text, csv_text


class Column(NamedTuple):
    name: str
    role: Literal["run", "status", "setting", "count", "metric", "spread", "note"]
    extra: bool = False  # Shown on the page only when asked for, and left out of Markdown.


class Table(NamedTuple):
    columns: list[Column]
    rows: list[list[Any]]  # Numbers, texts, and None for a blank.

    def csv_lines(self) -> list[str]:
        """The header, then one entry for each row."""
        rows = [
            list(map(as_plain_text, row)) for row in ([c.name for c in self.columns], *self.rows)
        ]
        return [csv_text([row], rounded=False, line_end="\r\n") for row in rows]

    def markdown_lines(self) -> list[str]:
        """The header with its rule, then one entry for each row."""
        kept = [index for index, column in enumerate(self.columns) if not column.extra]
        header, *rows = (
            "| " + " | ".join(_markdown_cell(row[index]) for index in kept) + " |\n"
            for row in ([column.name for column in self.columns], *self.rows)
        )
        return [header + "|---" * len(kept) + "|\n", *rows]


def _markdown_cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    # An underscore inside a word has no meaning in Markdown, and tags are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(value.split()))
