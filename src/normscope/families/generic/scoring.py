"""The metrics of each task, from sums, so that a split need not fit in memory twice."""

from collections import defaultdict
from typing import Any

import numpy as np

from normscope.data.csv_output import csv_text
from normscope.families.generic.targets import Target
from normscope.interface import Array, Arrays, Scorer

_MOST_COLUMNS = 16


class TargetScorer(Scorer):
    """`rows` says where each example of the split is in the user's file."""

    def __init__(self, target: Target, rows: Array) -> None:
        self._target, self._rows = target, rows
        self._sums: dict[str, Any] = defaultdict(float)
        self._table: list[list[Any]] = []

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        target = self._target
        truth, found = target.restored(batch[target.key]), decided(target, outputs["prediction"])
        for name, value in _SUMS[target.task](truth, found, target.shape[-1]).items():
            self._sums[name] += value
        if truth[0].size <= _MOST_COLUMNS:
            for row, *pair in zip(self._rows[indices].tolist(), truth, found, strict=True):
                self._table.append([row, *(in_words(target, values) for values in pair)])

    def metrics(self) -> dict[str, float]:
        sums = self._sums
        if self._target.task == "regression":
            errors, count = sums["squared"].sum(), sums["rows"] * len(sums["squared"])
            variation = (sums["squares"] - sums["total"] ** 2 / sums["rows"]).sum()
            r2 = 1 - errors / variation if variation > 0 else np.nan
            return {"mse": errors / count, "mae": sums["absolute"] / count, "r2": float(r2)}
        occurs, is_seen = sums["true"] > 0, sums["true"] + sums["chosen"] > 0
        f1 = 2 * sums["hits"][is_seen] / (sums["true"] + sums["chosen"])[is_seen]
        found = {"accuracy": sums["right"] / sums["count"], "macro_f1": float(f1.mean())}
        if self._target.task == "multilabel":
            return found | {"exact_match": sums["all_right"] / sums["rows"]}
        recalls = sums["hits"][occurs] / sums["true"][occurs]
        return found | {"balanced_accuracy": float(recalls.mean())}

    def files(self) -> dict[str, str]:
        table = [["row", "target", "prediction"], *self._table]
        return {"examples.csv": csv_text(table)} if self._table else {}


def decided(target: Target, prediction: Array) -> Array:
    """The class, the labels that are on, or the amounts in their own units."""
    if target.task == "classification":
        return np.asarray(prediction.argmax(axis=-1))
    return prediction > 0 if target.task == "multilabel" else target.restored(prediction)


def in_words(target: Target, values: Array) -> str:
    """One example's target or decision."""
    names, values = dict(enumerate(target.names)), np.ravel(values)
    if target.task == "regression":
        return " ".join(f"{value:.6g}" for value in values[:_MOST_COLUMNS])
    numbers = np.flatnonzero(values > 0.5) if target.task == "multilabel" else values
    return " ".join(names.get(number, str(number)) for number in numbers[:_MOST_COLUMNS].tolist())


def _of_classes(truth: Array, found: Array, classes: int) -> dict[str, Any]:
    def counted(labels: Array) -> Array:
        return np.bincount(labels.ravel(), minlength=classes)[:classes]  # A model may have more.

    hits = counted(truth[truth == found])
    by_class = {"hits": hits, "true": counted(truth), "chosen": counted(found)}
    return by_class | {"right": hits.sum(), "count": truth.size}


def _of_labels(truth: Array, found: Array, width: int) -> dict[str, Any]:
    truth, found = truth.reshape(-1, width) > 0.5, found.reshape(-1, width)
    by_label = {"hits": (truth & found).sum(0), "true": truth.sum(0), "chosen": found.sum(0)}
    is_right = truth == found
    by_row = {"all_right": is_right.all(axis=1).sum(), "rows": len(truth)}
    return by_label | by_row | {"right": is_right.sum(), "count": truth.size}


def _of_amounts(truth: Array, found: Array, width: int) -> dict[str, Any]:
    truth = truth.reshape(-1, width).astype(float)
    errors = found.reshape(-1, width) - truth
    of_errors = {"squared": (errors**2).sum(0), "absolute": abs(errors).sum()}
    return of_errors | {"total": truth.sum(0), "squares": (truth**2).sum(0), "rows": len(truth)}


_SUMS = {"classification": _of_classes, "multilabel": _of_labels, "regression": _of_amounts}
