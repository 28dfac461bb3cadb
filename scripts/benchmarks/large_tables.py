"""From the command to the first step, on generated tables of a thousand rows and of a million."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.whole_runs import first_step

_SIZES = (1000, 1_000_000)


def large_tables(threads: int) -> dict[str, Any]:
    found = {}
    for kind, suffix in (
        ("numbers", "csv"),
        ("mixed", "csv"),
        ("mixed", "parquet"),
        ("mixed", "jsonl"),
    ):
        for rows in _SIZES:
            with tempfile.TemporaryDirectory() as folder:
                path = generate(kind, rows, Path(folder, f"table.{suffix}"))
                overrides = ("model=keras", "data=table", f"data.root={path}")
                found[f"{kind} {suffix} {rows}"] = first_step(
                    *overrides, f"hardware.threads={threads}"
                )
    return found


def generate(kind: str, rows: int, path: Path) -> Path:
    """Twelve columns. Those of `numbers` have all 17 digits, and `mixed` has every kind."""
    random = np.random.default_rng(0)

    def words(count: int) -> Any:
        return np.array([f"w{number}" for number in range(count)])[
            random.integers(count, size=rows)
        ]

    columns: dict[str, Any] = {f"x{number}": random.normal(size=rows) for number in range(11)}
    columns["target"] = columns["x0"] + columns["x1"] * columns["x2"]
    if kind == "mixed":
        sentences = words(500)
        for _ in range(5):
            sentences = np.strings.add(np.strings.add(sentences, " "), words(500))
        columns = {
            "id": np.arange(rows),
            "when": np.datetime64("2020-01-01T00:00:00") + random.integers(10**8, size=rows),
            "member": random.random(rows) < 0.3,
            "town": words(200),
            "kind": words(5),
            "note": sentences,
            "age": random.integers(18, 90, size=rows),
            "visits": random.integers(10_000, size=rows),
            **{name: columns[name].round(4) for name in ("x0", "x1", "x2")},
            "target": np.where(columns["target"] > 0, "high", "low"),
        }
    table = pa.table(columns)
    if path.suffix == ".jsonl":
        with path.open("w") as file:
            for batch in table.to_batches(10_000):
                file.writelines(f"{json.dumps(row, default=str)}\n" for row in batch.to_pylist())
    else:
        (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(table, path)
    return path
