"""Where two runs first differ, and which layers differ between two settings, on all logged rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from normscope.interface import Array
from normscope.review.loaded_run import LoadedRun

CLEAR = 4  # A difference between settings counts from this many times the noise between seeds.
_LEAST_NOISE = 0.01  # A normalised layer hardly varies, and a difference of 0.1% is still none.


class FirstDifference(NamedTuple):
    step: int
    tag: str
    first_value: float
    second_value: float
    at_once: int  # How many curves differ at that step,
    ever: int  # and how many at any.


class RunComparison(NamedTuple):
    shared: int  # How many curves both runs logged at some step.
    last_step: int | None  # That both logged.
    differences: list[FirstDifference | None]  # One for each tolerance.


class Ranking(NamedTuple):
    """Curves that only one setting has, those that are zero in some runs, then the rest by score.

    Each array has a value for each of `tags`, which is NaN where it cannot be computed.
    """

    since: int
    until: int
    tags: list[str]
    first_mean: Array  # The geometric mean over the seeds.
    second_mean: Array
    ratio: Array  # The second mean over the first.
    noise: Array  # The pooled standard deviation of the seeds' logarithms.
    score: Array  # The difference of the logarithms, over the noise.
    chance: Array  # Of a score of `CLEAR` or more, if the settings were alike.

    def of(self, collection: str) -> "Ranking":
        """The curves of one collection, or of `all`."""
        start = "" if collection == "all" else f"{collection}/"
        rows = [row for row, tag in enumerate(self.tags) if tag.startswith(start)]
        arrays = (values[rows] for values in self[3:])
        return Ranking(self.since, self.until, [self.tags[row] for row in rows], *arrays)

    def counts(self) -> tuple[int, int, float]:
        """Of the curves that have a score, that differ clearly, and that would do so by chance."""
        ranked, clear = np.isfinite(self.score).sum(), (self.score >= CLEAR).sum()
        return int(ranked), int(clear), float(np.nansum(self.chance))


class PartedCurve(NamedTuple):
    tag: str
    step: int  # The first at which it differs,
    first: float  # with the runs' values there.
    second: float
    largest_factor: float  # Between the runs' values, at any step.


def compare_runs(first: LoadedRun, second: LoadedRun, tolerances: Sequence[float]) -> RunComparison:
    """Two values differ if one is more than `tolerance` times the other.

    Two zeros are alike, and so are two values that are not finite.
    """
    tags, steps, factors, is_shared = _factors(first, second)
    if not is_shared.any():
        return RunComparison(0, None, [None] * len(tolerances))
    by_step, by_tag = np.fmax.reduce(factors, axis=0), np.fmax.reduce(factors, axis=1)

    def first_difference(tolerance: float) -> FirstDifference | None:
        columns = np.flatnonzero(by_step > tolerance)
        if not len(columns):
            return None
        rows = np.flatnonzero(factors[:, columns[0]] > tolerance)
        step, tag = int(steps[columns[0]]), tags[rows[0]]
        values = first.value_at(tag, step), second.value_at(tag, step)
        return FirstDifference(step, tag, *values, len(rows), int((by_tag > tolerance).sum()))

    shared, last_step = is_shared.any(axis=1).sum(), steps[is_shared.any(axis=0)][-1]
    return RunComparison(int(shared), int(last_step), list(map(first_difference, tolerances)))


def parted_curves(first: LoadedRun, second: LoadedRun, tolerance: float) -> list[PartedCurve]:
    """All that ever differ, in the order in which they begin to."""
    tags, steps, factors, _ = _factors(first, second)
    curves = []
    for tag, own in zip(tags, factors, strict=True):
        if (own > tolerance).any():
            step = int(steps[np.argmax(own > tolerance)])
            values = first.value_at(tag, step), second.value_at(tag, step)
            curves.append(PartedCurve(tag, step, *values, float(np.fmax.reduce(own))))
    return sorted(curves, key=lambda curve: curve.step)


def rank_layers(
    first: Sequence[LoadedRun], second: Sequence[LoadedRun], until: int | None = None
) -> Ranking:
    """Compares two settings' seeds over the later half of the steps that all have reached."""
    runs = [*first, *second]
    reached = min(run.layer_norms.steps.max(initial=0) for run in runs)
    until = int(min(reached, until or reached))
    since = (until + 1) // 2
    tags = list(dict.fromkeys(tag for run in runs for tag in run.layer_norms.rows))
    with np.errstate(all="ignore"):
        levels = np.array([_log_means(run, tags, since, until) for run in runs])  # [runs, tags]
        count_a, mean_a, squares_a = _moments(levels[: len(first)])
        count_b, mean_b, squares_b = _moments(levels[len(first) :])
        zeros, freedom = np.isneginf(levels).sum(axis=0), count_a + count_b - 2
        is_ranked = (count_a > 1) & (count_b > 1) & (zeros == 0)
        noise = np.maximum(np.sqrt((squares_a + squares_b) / freedom), _LEAST_NOISE)
        difference = mean_b - mean_a
        score = np.abs(difference) / noise
        chance = 2 * stdtr(freedom, -CLEAR / np.sqrt(1 / count_a + 1 / count_b))  # Student's t.
        figures = np.where(is_ranked, [np.exp(difference), noise, score, chance], np.nan)
    is_in_one = (count_a > 0) != (count_b > 0)
    is_partly_zero = ~is_in_one & (zeros > 0) & (zeros < count_a + count_b)
    by_score = np.argsort(-score, kind="stable")
    order = np.concatenate(
        [np.flatnonzero(is_in_one), np.flatnonzero(is_partly_zero), by_score[is_ranked[by_score]]]
    )
    columns = np.vstack([np.exp(mean_a), np.exp(mean_b), figures])[:, order]
    return Ranking(since, until, [tags[index] for index in order], *columns)


def _factors(first: LoadedRun, second: LoadedRun) -> tuple[list[str], Array, Array, Array]:
    """The shared tags and steps, the larger value over the smaller, and where both were logged.

    The last two are [tags, steps]. A factor of NaN exceeds no tolerance.
    """
    one, other = first.layer_norms, second.layer_norms
    tags = [tag for tag in one.rows if tag in other.rows]
    steps = np.intersect1d(one.steps, other.steps, assume_unique=True)
    a, b = one.at(tags, steps), other.at(tags, steps)
    larger = np.maximum(a, b)
    with np.errstate(all="ignore"):
        return tags, steps, larger / np.minimum(a, b), ~np.isnan(larger)


def _log_means(run: LoadedRun, tags: Sequence[str], since: int, until: int) -> Array:
    """The logarithm of each curve's mean over its finite values, and NaN if it has none."""
    norms = run.layer_norms
    window = norms.values[:, (norms.steps >= since) & (norms.steps <= until)]
    is_finite = np.isfinite(window)
    means = window.sum(axis=1, where=is_finite, dtype=np.float64) / is_finite.sum(axis=1)
    by_tag = dict(zip(norms.rows, np.log(means).tolist(), strict=True))
    return np.array([by_tag.get(tag, np.nan) for tag in tags])


def _moments(levels: Array) -> tuple[Array, Array, Array]:
    """Over the seeds that have each curve: their number, mean and sum of squared deviations."""
    count = (~np.isnan(levels)).sum(axis=0)
    mean = np.nansum(levels, axis=0) / count
    return count, mean, np.nansum((levels - mean) ** 2, axis=0)
