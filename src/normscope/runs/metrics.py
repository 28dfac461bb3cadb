"""metrics.jsonl: one strict JSON object per logged step."""

import codecs
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic_core

from normscope.errors import warn_once
from normscope.files import append_bytes, replacing
from normscope.interface import Array
from normscope.runs.metrics_damage import LostRows

SCORED_SHARE = "scored_share"  # Below eval/ or test/, if trainer.eval_batches cut that pass short.
_ROW_START = re.compile(rb'\{"step": ([0-9]{1,18})[,}]')
_NO_VALUES = np.zeros(0)


def in_percent(share: float) -> str:
    return f"{min(100 * share, 99):.2g}%"


def partial_scores(metrics: Mapping[str, float]) -> str:
    """A sentence, unless all were scored on their whole split."""
    parts = [
        f"{in_percent(metrics[f'{prefix}/{SCORED_SHARE}'])} of the {split} split"
        for prefix, split in (("eval", "validation"), ("test", "test"))
        if f"{prefix}/{SCORED_SHARE}" in metrics
    ]
    return f"Partial scores: trainer.eval_batches took {' and '.join(parts)}." if parts else ""


def to_json(value: Any) -> Any:
    """Strict JSON has no non-finite numbers, so they become "NaN", "Infinity" and "-Infinity"."""
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    return [to_json(item) for item in value] if isinstance(value, list | tuple) else value


class Row(NamedTuple):
    step: int
    tags: list[str]  # Empty if the row was not parsed.
    values: Array
    end: int | None  # The offset after it, if the file is whole and in order up to there.

    @property
    def scalars(self) -> dict[str, float]:
        return dict(zip(self.tags, self.values.tolist(), strict=True))


def read_rows(
    path: Path,
    damage: list[str] | None = None,
    *,
    parse: Callable[[int], bool] = lambda step: True,
    prefix: str = "",
    resumed_at: int | None = None,
) -> Iterator[Row]:
    """Every row, in the file's order. Lost rows draw a warning, and go into `damage`.

    Parsing takes most of the time, so a row comes without its tags unless `parse` wants its step
    and one of its tags starts with `prefix`.
    """
    if not path.exists():
        return
    lost, quoted_prefix = LostRows(path), f'"{prefix}'.encode()
    offset, last_step, is_in_order = 0, -1, True
    with path.open("rb") as file:
        for line in file:
            step, offset = _step_of(line), offset + len(line)
            is_in_order = is_in_order and step is not None and step > last_step
            end = offset if is_in_order else None
            row = Row(step, [], _NO_VALUES, end) if step is not None else None
            if step is None or (parse(step) and quoted_prefix in line):
                row = _parsed(line, end)
            if row is None and line.strip():
                lost.note_torn_line()
                row = _parsed(line[max(line.rfind(b'{"step"'), 0) :], None)  # After the hole.
            if row is not None:
                lost.note_row(row.step)
                last_step = row.step
                yield row
    found = lost.described(resumed_at)
    if found:
        warn_once(f"{path} is damaged. It has lost {'; '.join(found)}.")
        if damage is not None:
            damage += found


def _step_of(line: bytes) -> int | None:
    """Without parsing the row. None unless the line begins and ends as `MetricsFile` writes."""
    start = _ROW_START.match(line)
    is_whole = line.endswith(b"}\n") and b"\0" not in line and line.rfind(b"{") == 0
    return int(start[1]) if start and is_whole else None


def _parsed(line: bytes, end: int | None) -> Row | None:
    try:
        row = pydantic_core.from_json(line.removeprefix(codecs.BOM_UTF8))
        step = int(row.pop("step"))
        values = np.fromiter(map(float, row.values()), np.float64, len(row))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return None
    return Row(step, list(row), values, end)


class MetricsFile:
    """Appends rows after `last_step`. Later rows of an earlier launch are about to be redone.

    A long run's file has hundreds of megabytes, so it is parsed and rewritten only if it is
    damaged or out of order.
    """

    def __init__(self, path: Path, last_step: int) -> None:
        self._path, self._journal = path, path.with_suffix(".journal")
        self.damage: list[str] = []
        self.rows, self._newest_step, self._newest_offset = 0, -1, 0
        path.touch()
        if self._journal.exists():
            self._apply_journal()
        if not self._cut_after(last_step):
            self._rewrite_up_to(last_step)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        if step == self._newest_step:
            self._extend_newest_row(scalars)
            return
        self._note_row(step, append_bytes(self._path, _line(step, scalars)))

    def sync(self) -> None:
        """Puts the rows on disk, so that no checkpoint is ever ahead of them."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def _note_row(self, step: int, offset: int) -> None:
        self.rows, self._newest_step, self._newest_offset = self.rows + 1, step, offset

    def _cut_after(self, last_step: int) -> bool:
        """Returns False, and changes nothing, unless the rows that stay are whole and in order."""
        damage: list[str] = []
        rows = read_rows(self._path, damage, parse=lambda step: False, resumed_at=last_step)
        kept = [row for row in rows if row.step <= last_step]
        if damage or any(row.end is None for row in kept):
            return False
        end = 0
        for row in kept:
            self._note_row(row.step, end)
            end = row.end or 0
        os.truncate(self._path, end)
        return True

    def _rewrite_up_to(self, last_step: int) -> None:
        kept: dict[int, dict[str, float]] = {}
        for row in read_rows(self._path, self.damage, resumed_at=last_step):
            if row.step <= last_step:
                kept.setdefault(row.step, {}).update(row.scalars)
        if self.damage and not Path(f"{self._path}.damaged").exists():
            shutil.copyfile(self._path, f"{self._path}.damaged")
        with replacing(self._path) as scratch, scratch.open("wb") as file:
            for step in sorted(kept):
                self._note_row(step, file.tell())
                file.write(_line(step, kept[step]))

    def _extend_newest_row(self, scalars: Mapping[str, float]) -> None:
        """Through a journal, from which the next launch mends the row if a kill tears it."""
        with self._path.open("rb") as file:
            file.seek(self._newest_offset)
            old_line = file.read()
        earlier = {tag: float(value) for tag, value in json.loads(old_line).items()}
        del earlier["step"]
        line = _line(self._newest_step, earlier | dict(scalars))
        with replacing(self._journal) as scratch:
            scratch.write_bytes(b"%d\n%b" % (self._newest_offset, line))
        try:
            self._apply_journal()
        except OSError:  # The disk is full, but the old row fits where it was.
            self._journal.unlink()
            self._end_with(self._newest_offset, old_line)
            raise

    def _apply_journal(self) -> None:
        """It holds an offset, and the row that should end the file from there."""
        offset, _, line = self._journal.read_bytes().partition(b"\n")
        self._end_with(int(offset), line)
        self._journal.unlink()

    def _end_with(self, offset: int, line: bytes) -> None:
        with self._path.open("rb+") as file:
            file.seek(offset)
            file.write(line)
            file.truncate()
        self.sync()


def _line(step: int, scalars: Mapping[str, float]) -> bytes:
    """Python's own `json` takes ten times as long to write a number."""
    numbers = pydantic_core.to_json([step, *scalars.values()], inf_nan_mode="strings")
    return _template(tuple(scalars)) % tuple(numbers[1:-1].split(b","))


@lru_cache(maxsize=8)
def _template(tags: tuple[str, ...]) -> bytes:
    keys = (json.dumps(key).replace("%", "%%") for key in ("step", *tags))
    return ("{" + ", ".join(f"{key}: %b" for key in keys) + "}\n").encode()
