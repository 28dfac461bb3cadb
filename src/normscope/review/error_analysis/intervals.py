"""Means by category, with 95% intervals that allow for examples that are not independent."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from normscope.interface import Array
from normscope.review.significance import UPPER_QUANTILE, between_groups


class Means(NamedTuple):
    """By category. NaN where there are too few examples."""

    counts: Array
    means: Array
    low: Array
    high: Array

    def cells(self, category: int, name: str) -> dict[str, float | None]:
        values = {name: self.means, f"{name}_low": self.low, f"{name}_high": self.high}
        return {key: known(own[category]) for key, own in values.items()}


def known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def interval_text(low: float, high: float) -> str:
    """Three digits, and more where the ends would hardly differ or would need an exponent."""
    size, width = max(abs(low), abs(high)), high - low
    digits = 3
    if 0 < width < math.inf:
        needed = math.log10(max(10 * size / width, size if size < 1e6 else 1))
        digits = min(max(math.floor(needed) + 1, 3), 9)
    return f"{low:.{digits}g} to {high:.{digits}g}"


def means_by(
    categories: Array, size: int, values: Array, groups: Array | None, *, are_shares: bool
) -> Means:
    """`categories` run from 0 to below `size`. Shares get Wilson's interval, others Student's.

    Where examples of a category share a group, the variance is that between the groups if this is
    larger, and the degrees of freedom are those of the groups.
    """
    counts = np.bincount(categories, minlength=size)
    with np.errstate(all="ignore"):
        means = np.bincount(categories, values, size) / counts
        residuals = values - means[categories]
        variance = np.bincount(categories, residuals**2, size) / (counts * (counts - 1.0))
        units, between, freedom = counts, variance, counts - 1
        if groups is not None:
            units, between, freedom = between_groups(categories, size, residuals, groups)
        student = stdtrit(freedom, UPPER_QUANTILE)
        if not are_shares:
            reach = student * np.sqrt(np.maximum(variance, between))
            return Means(counts, means, means - reach, means + reach)
        # Values that are all alike tell nothing of their dependence, so each group counts once.
        effective = np.where(variance > 0, counts / np.maximum(between / variance, 1), units)
        weight = np.where(units < counts, student, ndtri(UPPER_QUANTILE)) ** 2 / effective
        middle = (means + weight / 2) / (1 + weight)
        reach = np.sqrt(weight * means * (1 - means) + weight**2 / 4) / (1 + weight)
    return Means(counts, means, (middle - reach).clip(0, means), (middle + reach).clip(means, 1))
