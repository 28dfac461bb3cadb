"""Scoring a task's predictions over a split, and its columns of examples.csv."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from normscope.data.example_columns import highest_probability
from normscope.interface import Array, Arrays, Columns, ColumnScorer

if TYPE_CHECKING:
    from normscope.families.taskonomy.source import TaskData


class TaskScorer(ColumnScorer):
    def __init__(self, data: "TaskData", anchors: Array) -> None:
        self._data, self._anchors = data, anchors
        self._scored: list[int] = []  # Views.
        self._measured: list[Arrays] = []
        self._answers: dict[str, list[Any]] = defaultdict(list)  # By column.

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        self._scored += self._anchors[indices].tolist()
        task, restored = self._data.task, self._data.restored
        truth = batch | {task.target.kind: restored(batch[task.target.kind])}
        measured = task.metric.measure(truth, restored(outputs["prediction"]))
        # NaN means "cannot be judged" and is skipped, which must not hide a broken model.
        broken = ~np.isfinite(outputs["prediction"]).reshape(len(indices), -1).all(axis=-1)
        for name in (name for name in measured if name[0] != "_"):
            measured[name] = np.where(broken & np.isnan(measured[name]), np.inf, measured[name])
        self._measured.append(measured)

    def metrics(self) -> dict[str, float]:
        return self._data.task.metric.summarize(self._joined()) if self._measured else {}

    def example_columns(self) -> Columns:
        views = self._data.views
        columns: Columns = {"view": [views.names[row] for row in self._scored]}
        columns |= {name: list(own) for name, own in self._joined().items() if name[0] != "_"}
        groups = [views.group_of(row) for row in self._scored]
        return {**columns, **self._answers, **({"group": groups} if any(groups) else {})}

    def add_rows(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        """Keeps the answers of a task that gives one class or one vector."""
        if outputs["prediction"].ndim != 2:
            return
        kind, logits = self._data.task.target.kind, outputs["prediction"]
        has_target = batch["mask"][:, 0] != 0 if kind == "distribution" else [True] * len(logits)
        answers = self._data.example_answers(batch, outputs)
        for fields, is_known in zip(answers, has_target, strict=True):
            self._answers["target"].append(fields["target"] if is_known else None)
            self._answers["prediction"].append(fields["prediction"])
        if kind != "vector":
            self._answers["probability"] += list(highest_probability(logits))

    def _joined(self) -> Arrays:
        return {
            name: np.concatenate([m[name] for m in self._measured]) for name in self._measured[0]
        }
