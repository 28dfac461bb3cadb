"""Two-sided tests of a difference between means, with 95% intervals. See docs/comparing.md."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, ndtri, stdtr, stdtrit

from normscope.interface import Array

UPPER_QUANTILE = 0.975
_ROUNDING = 1e-12  # Of the values' size. A smaller standard error is none.
# What a table says below its rows: how a difference was tested, or why it was not.
METHODS = {
    "welch": "Runs are compared by Welch's t-test.",
    "paired": "Runs that have a partner are compared by a paired t-test, on means over seeds.",
    "folds": "Shared folds are compared by a paired t-test, with Nadeau and Bengio's correction.",
    "too few": "A test over runs needs two or more seeds, or shared folds, of both settings.",
    "no spread": "Values that do not vary, or are not finite, have no test.",
    "examples": "Test examples are compared by a paired t-test, on means over runs.",
    "groups": "Test examples are compared by a paired t-test that allows for their groups.",
    "mcnemar": "Test examples of single runs are compared by McNemar's exact test.",
    "no scores": "A test over examples needs each one's score, of which the result is the mean.",
    "other examples": "Settings with different test examples are not compared over examples.",
}


class Difference(NamedTuple):
    """A setting's mean less the baseline's. Without a test, `method` says why."""

    method: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None


def welch(own: Array, baseline: Array) -> Difference:
    """For independent runs, whose spread may differ between the two settings."""
    value = float(own.mean() - baseline.mean())
    if min(len(own), len(baseline)) < 2:
        return Difference("too few", value)
    shares = [(side.var(ddof=1) / len(side), len(side) - 1) for side in (own, baseline)]
    variance = sum(share for share, _ in shares)
    freedom = variance**2 / sum(share**2 / degrees for share, degrees in shares)
    return _t_test("welch", value, math.sqrt(variance), freedom, abs(own).max())


def paired(own: Array, baseline: Array, folds: int | None = None) -> Difference:
    """The training sets of `folds` overlap, so their results vary less than new data would."""
    differences, count = own - baseline, len(own)
    value = float(differences.mean())
    if count < 2:
        return Difference("too few", value)
    error = differences.std(ddof=1) * math.sqrt(1 / count + (1 / (folds - 1) if folds else 0))
    return _t_test("folds" if folds else "paired", value, error, count - 1, abs(own).max())


def paired_examples(own: Array, baseline: Array, groups: Array) -> Difference:
    """`groups` numbers the examples from 0. Those of one group are not independent.

    With a group for each example, this is the ordinary paired t-test.
    """
    differences = own - baseline
    value = float(differences.mean())
    (count,), (variance,), (freedom,) = between_groups(
        np.zeros(len(own), int), 1, differences - value, groups
    )
    method = "examples" if count == len(own) else "groups"
    return _t_test(method, value, math.sqrt(variance), freedom, abs(own).max())


def between_groups(
    categories: Array, size: int, residuals: Array, groups: Array
) -> tuple[Array, Array, Array]:
    """For each of `size` categories: its number of groups, its mean's variance, and the freedom.

    The variance is the jackknife's, which leaves out one group at a time, and the degrees of
    freedom are Bell and McCaffrey's (2002). For groups of one size, both are those of a t-test on
    the groups' means. The plain cluster-robust variance is too small where a few groups hold most
    examples. With a single group, both are NaN.
    """
    width = groups.max(initial=0) + 1
    cells, cell_of = np.unique(categories * width + groups, return_inverse=True)
    owners, sizes = cells // width, np.bincount(cell_of)

    def summed(of_cells: Array) -> Array:
        return np.bincount(owners, of_cells, size)

    counts, totals = np.bincount(owners, minlength=size), summed(sizes)[owners]
    with np.errstate(all="ignore"):
        shifts = np.bincount(cell_of, residuals) / (totals - sizes)  # Of a mean without the group.
        variance = summed(shifts**2) * (counts - 1) / counts
        shares = sizes / totals
        weights = shares**2 / (1 - shares)
        freedom = 1 / (summed(shares**2) + summed(weights) ** 2 - summed(weights**2))
    return counts, variance, freedom


def mcnemar(own: Array, baseline: Array) -> Difference:
    """For answers that are right (1) or wrong (0). The interval is Agresti and Min's."""
    gained, lost, count = int((own > baseline).sum()), int((own < baseline).sum()), len(own)
    p = min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5))) if gained + lost else 1.0
    centre = (gained - lost) / (count + 2)
    error = math.sqrt(gained + lost + 1 - (gained - lost) * centre) / (count + 2)
    reach = float(ndtri(UPPER_QUANTILE)) * error
    low, high = max(centre - reach, -1), min(centre + reach, 1)
    return Difference("mcnemar", (gained - lost) / count, low, high, p)


def holm(ps: Sequence[float | None]) -> list[float | None]:
    """Adjusted so that the chance of any false claim among them all is at most the level."""
    known = sorted(p for p in ps if p is not None)
    steps = np.maximum.accumulate([min(1, (len(known) - i) * p) for i, p in enumerate(known)])
    adjusted = dict(zip(known, map(float, steps), strict=True))
    return [None if p is None else adjusted[p] for p in ps]


def _t_test(method: str, value: float, error: float, freedom: float, size: float) -> Difference:
    if not _ROUNDING * size < error < math.inf:
        return Difference("no spread", value)
    reach = float(stdtrit(freedom, UPPER_QUANTILE) * error)
    p = float(2 * stdtr(freedom, -abs(value) / error))
    return Difference(method, value, value - reach, value + reach, p)
