"""Reading text files of numbers: calibrations, poses and time stamps."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from normscope.data.text import read_text
from normscope.errors import UserError, some_of
from normscope.interface import Array

LARGEST = 9e18  # Of numbers that are computed with. Time stamps in nanoseconds are below it.
_SEPARATORS = re.compile(r"[\s,;]+")


def content_lines(path: Path) -> Iterator[tuple[int, str]]:
    """With their numbers, and without blank lines and `#` comments."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        line = line.strip().strip('"')
        if line and not line.startswith("#"):
            yield number, line


def words_of(line: str) -> list[str]:
    return [word.strip('"') for word in _SEPARATORS.split(line) if word.strip('"')]


def numbers_in(text: str, counts: Sequence[int], where: str, largest: float = LARGEST) -> Array:
    wanted = f"{where} should have {' or '.join(map(str, counts))} numbers"
    try:
        values = np.array([float(word) for word in words_of(text.replace("\u2212", "-"))])
    except ValueError:
        raise UserError(f"{wanted}, but is {text[:80]!r}.") from None
    if "." not in text and re.search(r"\d,\d", text) and re.search(r"\d[\s;]+-?\d", text):
        raise UserError(f"{wanted}, but has decimal commas. Write decimals with a point.")
    if len(values) not in counts or not np.isfinite(values).all():
        raise UserError(f"{wanted}, but has {np.isfinite(values).sum()}.")
    if (np.abs(values) > largest).any():
        raise UserError(f"{wanted}, but one is {np.abs(values).max():g}, which is far too large.")
    return values


def read_rows(path: Path, *counts: int, largest: float = np.inf) -> Array:
    """Every line has the same number of numbers, one of `counts`."""
    rows: list[Array] = []
    for number, line in content_lines(path):
        wanted = [len(rows[0])] if rows else counts
        rows.append(numbers_in(line, wanted, f"{path}, line {number}", largest))
    if not rows:
        raise UserError(f"{path} is empty, but should have lines of {counts[0]} numbers.")
    return np.array(rows)


def read_calibration(path: Path, **shapes: tuple[int, int]) -> list[Array]:
    """The matrices under these keys, from lines `key: numbers`."""
    lines: dict[str, tuple[int, str]] = {}
    for number, line in content_lines(path):
        key, text = [*re.split(r"\s*:\s*|\s+", line, maxsplit=1), ""][:2]
        key = next((wanted for wanted in shapes if wanted.lower() == key.lower()), key)
        if key in shapes and lines.get(key, (0, text))[1] != text:
            raise UserError(f"{path}, line {number}: {key} is given twice. Keep one.")
        lines[key] = number, text
    missing = [key for key in shapes if key not in lines]
    if missing:
        raise UserError(
            f"{path} should have {some_of(missing)}, but has: {some_of(lines) or 'nothing'}."
        )
    matrices = []
    for key, (rows, columns) in shapes.items():
        number, text = lines[key]
        values = numbers_in(text, [rows * columns], f"{path}, line {number}: {key}", np.inf)
        matrices.append(values.reshape(rows, columns))
    return matrices
