"""The metrics of each task, from sums, so that a split need not fit in memory twice."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from normscope.data.csv_output import number_text
from normscope.data.example_columns import numbers_where, users_column
from normscope.families.generic.entries import entry, metric_name, weights_for
from normscope.families.generic.targets import Target, squeezed
from normscope.interface import Array, Arrays, Columns, ColumnScorer

_MOST_COLUMNS = 16  # Values in a cell.
_MOST_LABELS = 128  # Of a multilabel output. Its cells name only those that are on.

Sums = dict[str, Any]


class TargetScorer(ColumnScorer):
    """`targets` are by output. `rows` says where each example is in the user's file.

    Only examples.csv needs the rest: `identifiers` gives the user's own columns, `given` an
    output's targets with the digits that the file has, and `groups` each example's `data.group`.
    """

    def __init__(
        self,
        targets: Mapping[str, Target],
        rows: Array,
        identifiers: Callable[[], Mapping[str, Array]] = dict,
        given: Callable[[Target], Array] | None = None,
        groups: Array | None = None,
    ) -> None:
        self._targets, self._rows = _with_a_known_task(targets), rows
        self._identifiers, self._given, self._groups = identifiers, given, groups
        self._sums: dict[str, Sums] = {name: defaultdict(float) for name in self._targets}
        self._indices: list[Array] = []
        self._small: dict[str, list[tuple[Array, Array, Array]]] = defaultdict(list)  # By output.
        self._scores: dict[str, list[Any]] = defaultdict(list)  # By column.

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        for name, target in self._targets.items():
            truth, found, counted = _compared(name, target, batch, outputs)
            for key, value in _SUMS[target.task](truth, found, counted, target.shape[-1]).items():
                self._sums[name][key] += value
            if target.task != "regression":
                distances = _brier(target, truth, _probabilities(name, target, outputs))
                self._sums[name]["brier"] += distances[counted].sum()

    def add_rows(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        self._indices.append(indices)
        for name, target in self._targets.items():
            truth, found, counted = _compared(name, target, batch, outputs)
            if _fits_in_a_cell(target, truth):
                self._small[name].append((truth, found, counted))
            is_amount = target.task == "regression"
            probabilities = None if is_amount else _probabilities(name, target, outputs)
            for score, cells in _own_scores(target, truth, found, counted, probabilities).items():
                self._scores[metric_name(name, score)] += cells

    def metrics(self) -> dict[str, float]:
        return {
            metric_name(name, metric): value
            for name, target in self._targets.items()
            if self._sums[name]["count"]
            for metric, value in _metrics(target.task, self._sums[name]).items()
        }

    def example_columns(self) -> Columns:
        indices = np.concatenate(self._indices)
        columns: Columns = {"row": self._rows[indices].tolist()}
        for name, batches in self._small.items():
            target = self._targets[name]
            truth, found, counted = map(np.concatenate, zip(*batches, strict=True))
            if self._given and target.task == "regression":
                truth = squeezed(self._given(target))[indices]
            for role, values in (("target", truth), ("prediction", found)):
                columns[metric_name(name, role)] = _in_words(target, values, counted, _MOST_LABELS)
        for name, texts in self._identifiers().items():
            heading = users_column(name, {*columns, *self._scores, *self.metrics()})
            columns[heading] = texts[indices].tolist()
        groups = {} if self._groups is None else {"group": self._groups[indices].tolist()}
        return {**columns, **self._scores, **groups}


def shown(
    targets: Mapping[str, Target], batch: Arrays, outputs: Arrays
) -> list[tuple[dict[str, str], bool | None]]:
    """For each example, its targets and predictions in words, and whether one is a wrong class."""
    count = len(next(iter(batch.values())))
    fields: list[dict[str, str]] = [{} for _ in range(count)]
    wrong: list[bool | None] = [None] * count
    for name, target in _with_a_known_task(targets).items():
        truth, found, counted = _compared(name, target, batch, outputs)
        is_judged = target.task != "regression" and truth[0].size <= target.shape[-1]
        words = (_in_words(target, values, counted) for values in (truth, found))
        for row, (wanted, answer) in enumerate(zip(*words, strict=True)):
            fields[row] |= {metric_name(name, "target"): wanted}
            fields[row] |= {metric_name(name, "prediction"): answer}
            if is_judged:
                wrong[row] = wrong[row] or wanted != answer
    return list(zip(fields, wrong, strict=True))


def _with_a_known_task(targets: Mapping[str, Target]) -> dict[str, Target]:
    return {name: target for name, target in targets.items() if target.task != "other"}


def _compared(
    name: str, target: Target, batch: Arrays, outputs: Arrays
) -> tuple[Array, Array, Array]:
    """The targets, the decisions, and which of their positions count.

    A position does not count if it is masked, has the ignored label, is NaN or has a weight of 0.
    """
    truth = target.restored(batch[entry(target.key, name)])
    weights = weights_for(name, batch)
    masks = [outputs.get(entry("mask", name))]
    masks.append(weights if weights is not None and weights[0].size > 1 else None)
    masks.append(None if target.ignored is None else truth != target.ignored)
    masks.append(None if np.isfinite(truth).all() else np.isfinite(truth))
    fitting = [m != 0 for m in masks if m is not None and m.shape == truth.shape[: m.ndim]]
    counted = np.ones(truth.shape, bool)
    for mask in fitting:
        counted = (counted.T & mask.T).T
    return truth, decided(target, outputs[entry("prediction", name)]), counted


def _probabilities(name: str, target: Target, outputs: Arrays) -> Array:
    """In the prediction's shape: the model's own output if that is meant as one, not its logits."""
    logits = outputs[entry("prediction", name)]
    own = outputs.get(entry("output", name)) if target.gives_probabilities else None
    scores = np.asarray(logits if own is None else own, np.float32)
    scores = np.where(np.isfinite(scores), scores, np.nan)
    if target.task == "multilabel":
        return (
            (1 + np.tanh(scores / 2)) / 2
            if own is None
            else scores.clip(0, 1).reshape(logits.shape)
        )
    if own is None:
        scores = np.exp(scores - scores.max(axis=-1, keepdims=True))
    elif own.size < logits.size:  # One unit stands for two classes.
        scores = np.stack([1 - scores, scores], axis=-1).reshape(logits.shape)
    scores = np.maximum(scores, 1e-30)  # Outputs that are all 0 favour no class.
    return np.asarray(scores / scores.sum(axis=-1, keepdims=True))


def _brier(target: Target, truth: Array, probabilities: Array) -> Array:
    """At each position. Halved for classes, so that two of them give the usual (p - y)^2."""
    if target.task == "multilabel":
        return np.asarray(np.square(probabilities - truth, dtype=float))
    is_true = truth[..., None] == np.arange(probabilities.shape[-1])
    return np.asarray(np.square(probabilities - is_true).sum(axis=-1, dtype=float) / 2)


def _fits_in_a_cell(target: Target, truth: Array) -> bool:
    is_one_set = target.task == "multilabel" and truth.ndim == 2
    return bool(truth[0].size <= (_MOST_LABELS if is_one_set else _MOST_COLUMNS))


def _own_scores(
    target: Target, truth: Array, found: Array, counted: Array, probabilities: Array | None
) -> Columns:
    """Each example's means over its positions and labels, which are blank if none counts."""

    def means(values: Array, where: Array = counted) -> list[Any]:
        axes = tuple(range(1, where.ndim))
        counts = where.sum(axis=axes)
        totals = np.where(where, values, 0).sum(axis=axes, dtype=float)
        return numbers_where(counts > 0, totals / np.maximum(counts, 1))

    if probabilities is None:
        errors = np.where(counted, found, 0).astype(float) - np.where(counted, truth, 0)
        return {"mse": means(errors**2), "mae": means(abs(errors))}
    brier = means(_brier(target, truth, probabilities))
    if target.task == "classification":
        own = np.take_along_axis(probabilities, found[..., None], axis=-1)[..., 0]
        return {"probability": means(own), "accuracy": means(truth == found), "brier": brier}
    is_right = (truth > 0.5) == found
    return {
        "probability": means(np.where(found, probabilities, 1 - probabilities)),
        "accuracy": means(is_right),
        "exact_match": means((is_right | ~counted).all(axis=-1), counted.max(axis=-1)),
        "brier": brier,
    }


def _metrics(task: str, sums: Sums) -> dict[str, float]:
    if task == "regression":
        errors, count = sums["squared"].sum(), sums["count"]
        variation = (sums["squares"] - sums["total"] ** 2 / np.maximum(sums["rows"], 1)).sum()
        r2 = 1 - errors / variation if variation > 0 else np.nan
        return {"mse": errors / count, "mae": sums["absolute"] / count, "r2": float(r2)}
    occurs, is_seen = sums["true"] > 0, sums["true"] + sums["chosen"] > 0
    f1 = 2 * sums["hits"][is_seen] / (sums["true"] + sums["chosen"])[is_seen]
    found = {"accuracy": sums["right"] / sums["count"], "macro_f1": float(f1.mean())}
    found["brier"] = sums["brier"] / sums["count"]
    if task == "multilabel":
        return found | {"exact_match": sums["all_right"] / sums["rows"]}
    recalls = sums["hits"][occurs] / sums["true"][occurs]
    return found | {"balanced_accuracy": float(recalls.mean())}


def decided(target: Target, prediction: Array) -> Array:
    """The class, the labels that are on, or the amounts in their own units."""
    if target.task == "classification":
        return np.asarray(prediction.argmax(axis=-1))
    return prediction > 0 if target.task == "multilabel" else target.restored(prediction)


def _in_words(
    target: Target, values: Array, counted: Array, most: int = _MOST_COLUMNS
) -> list[str]:
    """Each example's target or decision."""
    rows = values.reshape(len(values), -1)
    if target.task == "regression":
        return [" ".join(map(number_text, row)) for row in rows[:, :most]]
    if target.task == "multilabel":
        places = [np.flatnonzero(row > 0.5) for row in rows]
    else:
        places = [row[kept] for row, kept in zip(rows, counted.reshape(rows.shape), strict=True)]
    return [" ".join(map(target.name_of, own[:most].tolist())) for own in places]


def _of_classes(truth: Array, found: Array, counted: Array, classes: int) -> Sums:
    def by_class(labels: Array) -> Array:
        return np.bincount(labels, minlength=classes)[:classes]  # A model may have more.

    truth, found = truth[counted], found[counted]
    hits = by_class(truth[truth == found])
    sums = {"hits": hits, "true": by_class(truth), "chosen": by_class(found)}
    return sums | {"right": hits.sum(), "count": truth.size}


def _of_labels(truth: Array, found: Array, counted: Array, width: int) -> Sums:
    truth, found, counted = (values.reshape(-1, width) for values in (truth, found, counted))
    truth, found = (truth > 0.5) & counted, found & counted
    by_label = {"hits": (truth & found).sum(0), "true": truth.sum(0), "chosen": found.sum(0)}
    is_right, is_a_row = truth == found, counted.any(axis=1)
    by_row = {"all_right": is_right[is_a_row].all(axis=1).sum(), "rows": is_a_row.sum()}
    return by_label | by_row | {"right": is_right[counted].sum(), "count": counted.sum()}


def _of_amounts(truth: Array, found: Array, counted: Array, width: int) -> Sums:
    """`rows`, and all other sums that are arrays, are by column."""
    truth, found = (
        np.where(counted, v, 0).reshape(-1, width).astype(float) for v in (truth, found)
    )
    errors, rows = found - truth, counted.reshape(-1, width).sum(0)
    of_errors = {"squared": (errors**2).sum(0), "absolute": abs(errors).sum(), "count": rows.sum()}
    return of_errors | {"total": truth.sum(0), "squares": (truth**2).sum(0), "rows": rows}


_SUMS = {"classification": _of_classes, "multilabel": _of_labels, "regression": _of_amounts}
