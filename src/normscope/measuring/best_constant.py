"""The best prediction that ignores the input. A model that does no better has learnt nothing."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from normscope.interface import Array, LossKind
from normscope.measuring.labelled import Head, Labelled, small_sample
from normscope.measuring.loss_behaviour import SQUASHED_BY, Formula, formula_of
from normscope.measuring.perfect_output import PerfectOutput
from normscope.measuring.reach import SQUASHING, logits_of, reach_of, reached

_KEPT_BATCHES, _KEPT_VALUES = 256, 2**19
_QUANTILES = (0.5, 0.1, 0.3, 0.7, 0.9)
_TRIALS, _MOST_TRIALS = 16, 64  # Of a search: for each direction, and in all.
_FLAT = 0.01
_SEARCHED_VALUES = 2**23  # Of all its outputs together.


class _Start(NamedTuple):
    free: Array  # Before the output's last activation, if that is a softmax or a sigmoid.
    is_logits: bool


class BestConstant:
    """For a textbook loss it is a mean, a median or the classes' shares. Any other takes a search.

    `outputs` are the model's own, which show what it can give.
    """

    def __init__(self, head: Head, outputs: Array) -> None:
        self.formula: Formula | None = None  # The one that the loss was found to equal.
        self._head, self._reach = head, reach_of(head.functions, outputs)
        self._seen: list[Labelled] = []
        self._values = 0  # Of their targets.
        self._fitted = 0  # So many batches. It is fitted again when there are twice as many.
        self._constants: list[Array] = []  # The first that fits a batch's shape is used.
        self._perfect = PerfectOutput()

    def fit(self, batch: Labelled) -> None:
        """Further batches are passed over once there are enough."""
        if not self._is_full():
            self._seen.append(batch)
            self._values += batch.targets.size

    def loss_on(self, batch: Labelled) -> float | None:
        """Fair only for a batch that was not fitted. Before any was, it stands for itself."""
        batches = self._seen or [batch]
        if len(batches) >= 2 * self._fitted or (len(batches) > self._fitted and self._is_full()):
            self._fitted = len(batches)
            with np.errstate(all="ignore"):
                self._refit(batches)
        shape = batch.output_shape  # Sequences may be of another length in each batch.
        fitting = (c for c in self._constants if shape[len(shape) - c.ndim :] == c.shape)
        loss = next(map(batch.loss_of, fitting), math.nan)
        return loss if math.isfinite(loss) else None

    def floor_on(self, batch: Labelled) -> float | None:
        """The loss of a perfect output, if that is not about 0. Call `loss_on` first."""
        return self._perfect.loss_on(batch)

    def _is_full(self) -> bool:
        return len(self._seen) >= _KEPT_BATCHES or self._values >= _KEPT_VALUES

    def _refit(self, batches: list[Labelled]) -> None:
        head, sample = self._head, small_sample(batches, fewest=1)
        declared = Formula(head.kind, head.from_logits)
        self.formula = formula_of(sample, head.kind, self.formula or declared)
        formula = self.formula or declared
        reach = self._reach
        if formula.kind in SQUASHED_BY and not formula.from_logits and reach not in SQUASHING:
            reach = SQUASHED_BY[formula.kind]  # The loss clips all else.
        alike = [formula.counted(batch) for batch in batches if batch.width == sample.width]
        centres = _centres(formula.kind, alike)

        def constant(free: Array) -> Array:
            values = reached(reach, free)
            return values if len(sample.output_shape) > 1 else values.reshape(())

        def loss(free: Array) -> float:
            found = sample.loss_of(constant(free))
            return found if math.isfinite(found) else math.inf

        starts = [start for centre in centres for start in _starts(formula, reach, centre)]
        best = starts[0].free
        if self.formula is None or (formula.from_logits and reach not in ("", "log_softmax")):
            start = min(starts, key=lambda start: loss(start.free))
            best = _searched(loss, start, sample)
        values = constant(best)
        self._constants = [values, constant(best.reshape(-1, sample.width).mean(0)), values.mean()]
        self._perfect.fit(sample, formula, reach, loss(best), is_exact=self.formula is not None)


def _centres(kind: LossKind, batches: list[Labelled]) -> list[Array]:
    """In the targets' units, the likeliest first. Each has the last axis of an output, or all."""
    width = batches[0].width
    if not batches[0].is_like_outputs or kind == "sparse":
        labelled = [found for batch in batches if (found := batch.as_labels())]
        if not labelled or kind not in ("sparse", "other"):
            mean = np.nan_to_num(np.nanmean(batches[0].targets))
            return [np.full(width, value, float) for value in (mean, 0, 1)]
        labels, weights = (
            np.concatenate([a.ravel() for a in part]) for part in zip(*labelled, strict=True)
        )
        return [_shares(*(np.bincount(labels, w, width) for w in (weights, weights**2)))]
    rows, weights = map(np.concatenate, zip(*(batch.as_rows() for batch in batches), strict=True))
    if kind == "categorical":
        return [_shares((rows * weights).sum(axis=0), np.square(rows * weights).sum(axis=0))]
    mean, medians = _mean(rows, weights), []
    if kind == "binary":
        mean = _shrunk(rows, weights, _mean(rows.ravel(), weights.ravel()))[0]
    shape = batches[0].output_shape[1:]
    if len(shape) > 1 and all(batch.output_shape[1:] == shape for batch in batches):
        by_place = rows.reshape(-1, *shape), weights.reshape(-1, *shape)
        shrunk, trust = _shrunk(*by_place, mean)
        mean = shrunk if trust else mean
        rows, weights = by_place if trust > 0.5 else (rows, weights)
    if kind in ("absolute", "other"):
        medians = _quantiles(rows, weights)
    if kind == "binary" or (kind == "other" and rows.min() >= 0 and rows.max() <= 1):
        edge = 0.25 / max(weights.size / mean.size, 1)  # What was never seen may still come.
        mean = np.clip(mean, edge, 1 - edge)
    return [*medians, mean] if kind == "absolute" else [mean, *medians]


def _starts(formula: Formula, reach: str, centre: Array) -> list[_Start]:
    """A loss of an unknown kind may want probabilities, or either kind of logits."""
    if reach in SQUASHING:
        return [_Start(logits_of(reach, centre), True)]
    if formula.from_logits or reach == "log_softmax":
        return [_Start(logits_of(SQUASHED_BY.get(formula.kind, "softmax"), centre), True)]
    may_be_shares = formula.kind == "other" and centre.min() > 0 and centre.max() < 1
    logits = [_Start(logits_of(f, centre), True) for f in SQUASHING if may_be_shares]
    return [_Start(centre, False), *logits]


def _searched(loss: Callable[[Array], float], start: _Start, sample: Labelled) -> Array:
    """Steps along a few directions. A step grows where it helps, and else turns and shrinks."""
    best, width = start.free, sample.width
    limit = max(abs(best).max() + 1, 5) if start.is_logits else math.inf
    size = 1.0 if start.is_logits else np.nan_to_num(np.nanstd(sample.targets)) or 1.0
    directions = list(size * np.eye(width)) if width <= 4 else [np.full(width, size), -best / 2]
    steps, lowest = np.full(len(directions), 0.25), loss(best)
    misses = np.zeros(len(directions))  # In a row, of steps that made next to no difference.
    affordable = _SEARCHED_VALUES // math.prod(sample.output_shape)
    for trial in range(min(_TRIALS * len(directions), _MOST_TRIALS, affordable)):
        index = trial % len(directions)
        if misses[index] >= 2:
            continue
        tried = np.clip(best + steps[index] * directions[index], -limit, limit)
        found = loss(tried)
        steps[index] *= 2 if found < lowest else -0.5
        misses[index] = misses[index] + 1 if 0 <= found - lowest < _FLAT * abs(lowest) else 0
        if found < lowest:
            best, lowest = tried, found
    return start.free if abs(steps).max() > 1000 else best  # Such a loss has no minimum.


def _shares(counts: Array, squares: Array) -> Array:
    """Of classes, from the sums of their weights and squared weights. Many are rarely seen.

    Each count is raised by as much as best predicts an example that is left out.
    """
    counts = np.maximum(counts, 0)
    if not counts.any():
        return np.full(len(counts), 1 / len(counts))
    own = squares / np.maximum(counts, 1e-30)  # The weight of one of the class's examples.
    extras = np.array([0.1, 0.3, 1, 3, 10, 100, 1e4])[:, None] * own[counts > 0].min()
    left_out = (np.maximum(counts - own, 0) + extras) / (counts.sum() - own + len(counts) * extras)
    raised = counts + extras[np.argmax(np.log(left_out) @ counts)]
    return np.asarray(raised / raised.sum())


def _shrunk(values: Array, weights: Array, common: Array) -> tuple[Array, float]:
    """Means over the first axis, drawn towards `common` as far as they are noise (James-Stein)."""
    totals = weights.sum(axis=0)
    means = np.where(totals > 0, _mean(values, weights), common)
    noise = (np.square(weights * (values - means))).sum(axis=0) / np.maximum(totals, 1e-30) ** 2
    spread = np.square(means - common).sum() * (len(values) - 1) / len(values)
    trust = float(max(1 - noise.sum() / spread, 0)) if spread else 0.0
    return common + trust * (means - common), trust


def _mean(values: Array, weights: Array) -> Array:
    return np.asarray((values * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-30))


def _quantiles(values: Array, weights: Array) -> list[Array]:
    """Over the first axis. NumPy's own weighted quantile loops over the other axes in Python."""
    order = np.argsort(values, axis=0)
    below = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
    ranks = np.stack([(below < share * below[-1]).sum(axis=0) for share in _QUANTILES])
    return list(np.take_along_axis(np.take_along_axis(values, order, axis=0), ranks, axis=0))
