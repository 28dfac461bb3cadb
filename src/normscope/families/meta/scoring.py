"""Scoring MAML's queries before adapting, and after each inner step."""

from typing import Literal

import numpy as np

from normscope.data.csv_output import csv_text
from normscope.data.example_columns import highest_probability
from normscope.interface import Array, Arrays, Columns, ColumnScorer


class FewShotScorer(ColumnScorer):
    def __init__(self, metric: Literal["mse", "accuracy"]) -> None:
        self._metric = metric
        self._scores: list[Array] = []  # Each [tasks, steps + 1].
        self._probabilities: list[np.float32] = []

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        self._scores.append(task_scores(batch, outputs))

    def add_rows(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        if self._metric == "accuracy":
            self._probabilities.extend(highest_probability(outputs["by_step"][:, -1]).mean(axis=1))

    def metrics(self) -> dict[str, float]:
        scores, name = np.concatenate(self._scores), self._metric
        found = {
            name: scores[:, -1].mean(),
            f"{name}_standard_error": scores[:, -1].std() / np.sqrt(len(scores)),
        }
        found |= {f"{name}_step_{step}": mean for step, mean in enumerate(scores.mean(axis=0))}
        return {key: float(value) for key, value in found.items()}

    def example_columns(self) -> Columns:
        """An example is a task. It numbers its classes at random, so those get no column."""
        scores, name = np.concatenate(self._scores).astype(np.float32), self._metric
        by_step = {f"{name}_step_{step}": list(own) for step, own in enumerate(scores.T)}
        probability = {"probability": self._probabilities} if self._probabilities else {}
        return {"task": range(len(scores)), **probability, name: list(scores[:, -1]), **by_step}

    def files(self) -> dict[str, str]:
        scores = np.concatenate(self._scores)
        header = ["task", *(f"{self._metric}_step_{step}" for step in range(scores.shape[1]))]
        rows = ([number, *row] for number, row in enumerate(scores.tolist()))
        return {"tasks.csv": csv_text([header, *rows])}


def task_scores(batch: Arrays, outputs: Arrays) -> Array:
    """[tasks, steps + 1]: the accuracy or the mean squared error over a task's queries."""
    by_step = outputs["by_step"]
    if "label" in batch:
        return (by_step.argmax(axis=-1) == batch["label"][:, None]).mean(axis=-1)
    return np.square(by_step.astype(float) - batch["vector"][:, None]).mean(axis=(2, 3))
