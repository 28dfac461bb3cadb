"""Reading predictions/examples.csv, which has a row for each test example."""

import csv
from dataclasses import dataclass

import numpy as np

from normscope.interface import Array
from normscope.runs.directory import RunDirectory


@dataclass(frozen=True)
class Predictions:
    columns: dict[str, list[str]]  # The cells, by the header.

    @property
    def names(self) -> list[str]:
        """What tells the examples apart, in every run on the same data."""
        return self.columns.get("example") or next(iter(self.columns.values()))

    def numbers(self, column: str) -> Array:
        """NaN for a blank."""
        return np.array([float(cell or "nan") for cell in self.columns[column]])


def read_predictions(run: RunDirectory) -> Predictions | None:
    """None for a run that was not tested."""
    path = run.path / "predictions" / "examples.csv"
    if not path.is_file():
        return None
    with path.open(encoding="utf-8-sig", newline="") as file:
        return Predictions({name: cells for name, *cells in zip(*csv.reader(file), strict=True)})
