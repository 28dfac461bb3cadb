"""Which labels or targets are likely wrong, going by what a trained model makes of the examples.

A high loss alone does not tell: a noisy task has many. So the targets are fitted as a mixture. Most
follow the model, with errors of a fitted size, and an unknown share was drawn without regard to the
input. A target is likely wrong if it very probably belongs to that share.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from normscope.interface import Array, LossKind

_RIVALS = 10  # The classes that are kept beside the label.
_FITTED_ON = 20_000
_SHARPNESSES = np.geomspace(0.25, 32, 29)
_FREEDOMS = (4.0, 8.0, 30.0)  # Of Student's t. Honest errors often have heavy tails.
_SHARES = np.geomspace(1e-4, 0.3, 30)
_LEARNT_SHARE = 0.25  # Of a class's examples, that the model gives that class.
_LEARNT_ACCURACY, _SMALL_CLASS = 0.6, 15  # Over all classes, and the examples of one.
_LEARNT_ERROR = 0.7  # Of a constant's error.
_FAR = 100  # Times the distance from the median within which most targets lie.
_CERTAIN_CLASS, _CERTAIN_AMOUNT = 0.8, 0.95

Fit = tuple[Array, Array]  # Each target's likelihood if it is right, and if it is noise.


class Answers:
    """Gathers one output and its targets, for one class or one amount an example."""

    def __init__(self, kind: LossKind, *, from_logits: bool) -> None:
        self._kind, self._from_logits = kind, from_logits
        self._rows: list[Array] = []
        self._classes = 0

    def add(self, targets: Array, outputs: Array) -> None:
        count, width = len(outputs), outputs.shape[-1] if outputs.ndim > 1 else 1
        if not count or outputs.size != count * width or self._kind == "other":
            return
        targets, outputs = (a.reshape(count, -1).astype(float) for a in (targets, outputs))
        is_one_number = targets.shape[1] == width == 1
        if self._kind in ("squared", "absolute"):
            self._rows += [np.hstack([targets, outputs])] if is_one_number else []
        elif self._kind == "binary" and is_one_number:
            scores = [0 * outputs, outputs] if self._from_logits else [1 - outputs, outputs]
            self._add_classes(targets[:, 0] > 0.5, np.hstack(scores))
        elif self._kind == "sparse" and targets.shape[1] == 1 < width:
            self._add_classes(targets[:, 0], outputs)
        elif self._kind == "categorical" and targets.shape[1] == width > 1:
            self._add_classes(targets.argmax(axis=1), outputs)

    def are_wrong(self) -> Array | None:
        """For each example in turn. None for other kinds of target."""
        if not self._rows:
            return None
        rows = np.concatenate(self._rows)
        is_judged, are_wrong = np.isfinite(rows).all(axis=1), np.zeros(len(rows), bool)
        if is_judged.any():
            with np.errstate(all="ignore"):
                are_wrong[is_judged] = self._judged(rows[is_judged])
        return are_wrong

    def _add_classes(self, labels: Array, scores: Array) -> None:
        """A row has the label, the model's choice, and the logits of the label and its rivals."""
        logits = scores if self._from_logits else np.log(scores.clip(1e-7))
        self._classes = logits.shape[1]
        is_label = labels[:, None] == np.arange(self._classes)
        own = np.where(is_label.any(axis=1), (logits * is_label).sum(axis=1), np.nan)
        rivals = np.sort(np.where(is_label, -np.inf, logits))[:, 1:][:, -_RIVALS:]
        self._rows.append(np.column_stack([labels, logits.argmax(axis=1), own, rivals]))

    def _judged(self, rows: Array) -> Array:
        if not self._classes:
            return _wrong_amounts(*rows.T)
        labels, chosen = rows[:, :2].T.astype(int)
        return _wrong_classes(labels, chosen, rows[:, 2:], self._classes)


def likely_wrong(losses: Array, answers: Sequence[Answers]) -> Array | None:
    """For each example, by any of its outputs. One without a loss has no weight, and is spared."""
    judged = [wrong for wrong in (each.are_wrong() for each in answers) if wrong is not None]
    return np.any(judged, axis=0) & (losses != 0) if judged else None


def _wrong_classes(labels: Array, chosen: Array, logits: Array, classes: int) -> Array:
    """The model may be surer or less sure than it seems, and mistakes may favour some classes."""
    is_other = labels != chosen
    _, pairs, of_pair = np.unique(
        chosen * classes + labels, return_inverse=True, return_counts=True
    )
    even = is_other / (classes - 1)
    as_the_others = (
        is_other * (of_pair[pairs] - 1 + even) / np.bincount(chosen, is_other)[chosen].clip(1)
    )
    below_best = logits - logits.max(axis=1, keepdims=True)

    def fits() -> Iterator[Fit]:
        for sharpness in _SHARPNESSES:
            odds = np.exp(sharpness * below_best)
            for noise in (even, as_the_others):
                yield odds[:, 0] / odds.sum(axis=1), noise

    # What the model has not learnt, or can only learn by heart, is no mistake in the data.
    sizes = np.bincount(labels)
    is_learnt = (np.bincount(labels, ~is_other) >= _LEARNT_SHARE * sizes) & (sizes >= _SMALL_CLASS)
    is_learnt &= np.mean(~is_other) >= _LEARNT_ACCURACY
    return np.asarray((_chances_of_noise(fits()) > _CERTAIN_CLASS) & is_learnt[labels])


def _wrong_amounts(targets: Array, predictions: Array) -> Array:
    """The errors may have several widths and tails, and may grow with the amount."""
    sizes, usual = np.zeros((2, len(targets)))
    for alike in np.array_split(np.argsort(predictions), np.clip(len(targets) // 60, 1, 20)):
        errors = targets[alike] - predictions[alike]
        sizes[alike] = abs(errors - np.median(errors))
        usual[alike] = np.quantile(sizes[alike], 0.75)
    distances = abs(targets - np.median(targets))
    if np.quantile(abs(targets - predictions), 0.75) >= _LEARNT_ERROR * np.quantile(
        distances, 0.75
    ):
        spread = np.quantile(distances, 0.9)  # The model is no guide, so the targets alone decide.
        return np.asarray((distances > _FAR * spread) & (spread > 0))
    noise = _density_among(targets)

    def fits() -> Iterator[Fit]:
        for factor, freedom in product(np.geomspace(0.5, 1.0, 7), _FREEDOMS):
            scale = factor * np.maximum(usual, np.median(usual) / 2)
            gammas = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
            shape = (1 + (sizes / scale) ** 2 / freedom) ** (-(freedom + 1) / 2)
            yield gammas / math.sqrt(math.pi * freedom) / scale * shape, noise

    return _chances_of_noise(fits()) > _CERTAIN_AMOUNT


def _density_among(values: Array) -> Array:
    """Of each value among all, from the width that its nearest neighbours take up."""
    ordered, reach = np.sort(values), max(len(values) // 10, 1)
    ranks = np.searchsorted(ordered, values)
    low, high = (ranks - reach).clip(0), (ranks + reach).clip(max=len(values) - 1)
    width = ordered[high] - ordered[low]
    return np.asarray(np.where(width > 0, (high - low) / len(values) / width, 0))


def _chances_of_noise(fits: Iterator[Fit]) -> Array:
    """Of each target, averaged over the fits and the shares of noise by their likelihood."""
    total, chances = -np.inf, np.zeros(1)
    for honest, noise in fits:
        some = slice(None, None, len(noise) // _FITTED_ON + 1)
        mixed = np.outer(1 - _SHARES, honest[some]) + np.outer(_SHARES, noise[some])
        by_share = np.log(mixed.clip(1e-300)).sum(axis=1)
        likelihood = np.logaddexp.reduce(by_share)
        share = np.exp(np.exp(by_share - likelihood) @ np.log(_SHARES))
        own = np.nan_to_num(share * noise / (share * noise + (1 - share) * honest))
        total = np.logaddexp(total, likelihood)
        chances = chances + np.exp(likelihood - total) * (own - chances)
    return chances
