"""`data=sinusoids`: each task is to fit one wave from a few of its points."""

from typing import Any

import numpy as np

from normscope.data.cache import digest
from normscope.data.pictures import BLUE, GREY, ORANGE, Series, captioned, plotted
from normscope.families.meta.drawn import DrawnSplit, drawn_splits
from normscope.families.meta.scoring import FewShotScorer, task_scores
from normscope.interface import Array, Arrays, DataSource, Sample, Scorer

_REACH = 5.0  # Of the inputs on either side of 0, and of the amplitude.


class Sinusoids(DataSource):
    is_generated = True
    splits: dict[str, DrawnSplit]

    def __init__(self, *, shots: int, queries: int, tasks: int) -> None:
        self._shots, self._queries = shots, queries
        self.splits = drawn_splits(self._task, tasks)
        self.fingerprint = digest("sinusoids", shots, queries, tasks)

    def scorer(self, split: str) -> Scorer:
        return FewShotScorer("mse")

    def sizes(self) -> dict[str, Any]:
        return {"target": {"kind": "vector", "shape": [self._queries, 1]}}

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        batch, samples = self.splits[split].load(indices, None), []
        errors, grid = task_scores(batch, outputs), np.linspace(-_REACH, _REACH, 100)
        for row, index in enumerate(indices.tolist()):
            amplitude, phase = _wave(self.splits[split].generator(index))
            queries, (before, *_, after) = batch["query_inputs"][row], outputs["by_step"][row]
            series = [
                Series(grid, amplitude * np.sin(grid - phase), "black"),
                Series(queries, before, GREY),
                Series(queries, after, ORANGE),
                Series(batch["support_inputs"][row], batch["support_targets"][row], BLUE, True),
            ]
            first, last = errors[row, [0, -1]].tolist()
            lines = [
                "truth in black, support in blue",
                f"before adapting (grey) {first:.3g}, after (orange) {last:.3g}",
            ]
            fields = {"amplitude": amplitude, "phase": phase, "mse_before": first, "mse": last}
            picture = plotted(series, -1.1 * _REACH, 1.1 * _REACH)
            samples.append(Sample(captioned([picture], lines), fields))
        return samples

    def example_names(self, split: str, indices: Array) -> list[str]:
        return [f"task {index} of {split}" for index in indices.tolist()]

    def _task(self, generator: np.random.Generator) -> Arrays:
        amplitude, phase = _wave(generator)
        x = generator.uniform(-_REACH, _REACH, (self._shots + self._queries, 1)).astype(np.float32)
        y, shots = amplitude * np.sin(x - phase), self._shots
        return {
            "support_inputs": x[:shots],
            "support_targets": y[:shots],
            "query_inputs": x[shots:],
            "vector": y[shots:],
        }


def _wave(generator: np.random.Generator) -> tuple[float, float]:
    """The amplitude and the phase."""
    return generator.uniform(0.1, _REACH), generator.uniform(0, np.pi)
