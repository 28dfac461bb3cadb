"""A forward and backward pass on disk: its StableHLO, its inputs and the results to expect.

Large inputs are drawn from a seed, and results are kept as sketches. This needs only NumPy.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_BINS = 64


class Drawn(NamedTuple):
    """Uniform float32 numbers. NumPy promises never to change what `RandomState` draws."""

    seed: int
    shape: tuple[int, ...]
    mean: float
    deviation: float

    def values(self) -> Any:
        centred = np.random.RandomState(self.seed).random_sample(self.shape) - 0.5
        return (centred * (12**0.5 * self.deviation) + self.mean).astype(np.float32)


def sketch_of(array: Any) -> Any:
    """Gives each entry a random sign, and adds it to one of 64 sums.

    So every entry counts, and two sketches are about as far apart as their arrays are.
    """
    flat = np.ravel(array).astype(np.float64)
    flat *= 2 * np.random.RandomState(0).randint(2, size=flat.size, dtype=np.int8) - 1
    return np.pad(flat, (0, -flat.size % _BINS)).reshape(-1, _BINS).sum(0)


@dataclass
class Expected:
    """A loss, a gradient, a statistic or a collection, as TensorFlow's own kernels give it."""

    name: str
    shape: list[int]
    norm: float
    sketch: list[float]
    rounding: float  # How far the sketch moves when the weights' last bits change.

    def distance(self, array: Any) -> float:
        if list(array.shape) != self.shape:
            return np.inf
        return float(np.linalg.norm(sketch_of(array) - self.sketch))


@dataclass
class Program:
    """`inputs` and `results` are in the order of the text's. It may return more than those."""

    text: str
    inputs: list[Any]  # Arrays, or `Drawn`.
    results: list[Expected]
    parameters: int

    def arguments(self) -> list[Any]:
        return [each.values() if isinstance(each, Drawn) else each for each in self.inputs]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        (folder / "program.mlir").write_text(self.text)
        drawn = [each if isinstance(each, Drawn) else None for each in self.inputs]
        stored = {str(i): each for i, each in enumerate(self.inputs) if drawn[i] is None}
        np.savez_compressed(folder / "inputs.npz", **stored)
        results = [asdict(result) for result in self.results]
        facts = {"parameters": self.parameters, "drawn": drawn, "results": results}
        (folder / "expected.json").write_text(json.dumps(facts, allow_nan=False))

    @classmethod
    def load(cls, folder: Path) -> "Program":
        facts = json.loads((folder / "expected.json").read_text())
        with np.load(folder / "inputs.npz") as stored:
            inputs = [Drawn(*d) if d else stored[str(i)] for i, d in enumerate(facts["drawn"])]
        results = [Expected(**result) for result in facts["results"]]
        return cls((folder / "program.mlir").read_text(), inputs, results, facts["parameters"])
