"""metrics.jsonl: one strict JSON object per logged step."""

import codecs
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from pydantic_core import from_json

from normscope.errors import warn_once
from normscope.files import replacing, write_text
from normscope.interface import Array
from normscope.runs.metrics_damage import LostRows

History = dict[int, dict[str, float]]
EXAMPLES_SEEN = "examples_seen"  # The tag of a second axis, in every row.
SCORED_SHARE = "scored_share"  # Below eval/ or test/, if trainer.eval_batches cut that pass short.
_ROW_START = re.compile(rb'\{"step": ([0-9]{1,18})[,}]')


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


def to_json(value: float) -> float | str:
    """Strict JSON has no non-finite numbers, so they become "NaN", "Infinity" and "-Infinity"."""
    return value if math.isfinite(value) else json.dumps(value)


def read_rows(
    path: Path, damage: list[str] | None = None, resumed_at: int | None = None
) -> Iterator[tuple[int, list[str], Array]]:
    """Each row's step, tags and values. Lost rows draw a warning, and go into `damage`."""
    lost = LostRows(path)
    for line in _lines(path):
        row = _parsed(line)
        if row is None:
            lost.note_torn_line()
            row = _parsed(line[max(line.rfind(b'{"step"'), 0) :])  # One may follow the hole.
        if row is not None:
            lost.note_row(row[0])
            yield row
    found = lost.described(resumed_at)
    if found:
        warn_once(f"{path} is damaged. It has lost {'; '.join(found)}.")
        if damage is not None:
            damage += found


def _lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if line.strip())


def _parsed(line: bytes) -> tuple[int, list[str], Array] | None:
    try:
        row = from_json(line.removeprefix(codecs.BOM_UTF8))
        step = int(row.pop("step"))
        return step, list(row), np.fromiter(map(float, row.values()), np.float64, len(row))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return None


def read_history(
    path: Path, damage: list[str] | None = None, resumed_at: int | None = None
) -> History:
    """The scalars by step."""
    history: History = {}
    for step, tags, values in read_rows(path, damage, resumed_at):
        history.setdefault(step, {}).update(zip(tags, values.tolist(), strict=True))
    return history


def chosen_rows(
    path: Path, is_wanted: Callable[[int], bool] = lambda step: True, prefix: str = ""
) -> Iterator[tuple[int, dict[str, float]]]:
    """Of the wanted steps, those with a tag that starts with `prefix`. No others are parsed."""
    for line in _lines(path):
        step = _step_of(line)
        if step is not None and is_wanted(step) and f'"{prefix}'.encode() in line:
            row = _parsed(line)
            if row:
                yield step, dict(zip(row[1], row[2].tolist(), strict=True))


def logged_steps(path: Path) -> list[int]:
    return [step for step in map(_step_of, _lines(path)) if step is not None]


def _step_of(line: bytes) -> int | None:
    """Without parsing the row. None unless the line begins and ends as `MetricsFile` writes."""
    start = _ROW_START.match(line)
    is_whole = line.endswith(b"}\n") and b"\0" not in line and line.rfind(b'{"step"') == 0
    return int(start[1]) if start and is_whole else None


class MetricsFile:
    """Appends rows after `last_step`. Later rows of an earlier launch are about to be redone.

    A long run's file has hundreds of megabytes, so it is read whole only if it is out of order.
    """

    def __init__(self, path: Path, last_step: int) -> None:
        self._path = path
        self.damage: list[str] = []
        self.rows, self._newest_step, self._newest_offset = 0, -1, 0
        path.touch()
        if not self._cut_after(last_step):
            history = read_history(path, self.damage, last_step)
            if self.damage and not Path(f"{path}.damaged").exists():
                shutil.copyfile(path, f"{path}.damaged")
            kept = sorted(step for step in history if step <= last_step)
            write_text(path, "".join(_line(step, history[step]) for step in kept))
            self._cut_after(last_step, is_checked=True)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        if step == self._newest_step:
            self._extend_newest_row(scalars)
            return
        with self._path.open("ab") as file:
            offset = file.tell()
            file.write(_line(step, scalars).encode())
        self.rows, self._newest_step, self._newest_offset = self.rows + 1, step, offset

    def sync(self) -> None:
        """Puts the rows on disk, so that no checkpoint is ever ahead of them."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def _cut_after(self, last_step: int, *, is_checked: bool = False) -> bool:
        """Returns False, and changes nothing, unless the rows are whole and in order."""
        lost, end, is_past = LostRows(self._path), 0, False
        self.rows, self._newest_step = 0, -1
        with self._path.open("rb") as file:
            for line in file:
                step = _step_of(line)
                is_past = is_past or self._newest_step == last_step
                if step is None and is_past and not line.endswith(b"\n"):
                    break  # A crash tore the last line.
                if step is None or step <= self._newest_step or (is_past and step <= last_step):
                    return False
                lost.note_row(step)
                is_past = is_past or step > last_step
                if not is_past:
                    self.rows, self._newest_step, self._newest_offset = self.rows + 1, step, end
                    end += len(line)
        if lost.described(last_step) and not is_checked:
            return False
        os.truncate(self._path, end)
        return True

    def _extend_newest_row(self, scalars: Mapping[str, float]) -> None:
        """In a copy, so that a kill cannot lose the row."""
        with replacing(self._path) as scratch:
            shutil.copyfile(self._path, scratch)
            with scratch.open("rb+") as file:
                file.seek(self._newest_offset)
                row = {tag: float(value) for tag, value in json.loads(file.read()).items()}
                del row["step"]
                file.seek(self._newest_offset)
                file.write(_line(self._newest_step, row | dict(scalars)).encode())
                file.truncate()


def _line(step: int, scalars: Mapping[str, float]) -> str:
    row = {"step": step} | {tag: to_json(value) for tag, value in scalars.items()}
    return json.dumps(row, allow_nan=False) + "\n"
