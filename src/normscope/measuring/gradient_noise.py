"""The gradient noise scale tr(Sigma) / |G|^2 (McCandlish et al. 2018), from measured batches.

Sigma is the covariance of one example's gradient, and G is its mean. A batch's gradient g has
E|g|^2 = |G|^2 + tr(Sigma) / examples, and the parts of the batch tell how large the second term is.
"""

import logging
import math
import operator
from typing import NamedTuple

from normscope.config.schema import CollectionsConfig
from normscope.runs import tags
from normscope.runs.progress import Progress

log = logging.getLogger(__name__)

# A measurement weighs as this power of its step, so the later half of a run has 94% of the weight.
# An average with a fixed decay would be ruled for long by the huge gradients of the first steps.
_RECENCY = 3
_STANDARD_ERRORS = 2.5  # More than 2, since squared norms have heavy tails.


class Measurement(NamedTuple):
    square: float  # |g|^2.
    variance: float  # An unbiased estimate of tr(Sigma) / examples.
    examples: float

    @classmethod
    def of_shares(cls, square: float, shares: float, count: int, examples: float) -> "Measurement":
        """g is the sum of `count` equal parts' shares, whose squared norms add up to `shares`."""
        return cls(square, (count * shares - square) / (count - 1), examples)


class _Sums(NamedTuple):
    """Over the measurements so far, each times its weight."""

    noise: float = 0.0  # tr(Sigma).
    signal: float = 0.0  # |G|^2. One estimate of it is often negative.
    variance: float = 0.0
    signal_squares: float = 0.0  # These three tell how the measurements scatter.
    products: float = 0.0
    variance_squares: float = 0.0
    last_variance: float = 0.0

    def plus(self, new: Measurement, weight: float) -> "_Sums":
        variance = weight * max(new.variance, 0.0)  # It is less only by rounding.
        signal = weight * new.square - variance
        terms = variance * new.examples, signal, variance, signal**2, signal * variance, variance**2
        return _Sums(*map(operator.add, self, terms))._replace(last_variance=variance)

    def standard_error(self) -> float:
        """Of `signal` as a share of |g|^2, so that a trend in the gradient's size is no error."""
        noisy = min(self.variance / (self.signal + self.variance or 1.0), 1.0)
        scatter = (
            noisy**2 * self.signal_squares
            - 2 * noisy * (1 - noisy) * self.products
            + (1 - noisy) ** 2 * self.variance_squares
        )
        # The newest variance counts as an error too, since a few measurements may agree by chance.
        return math.sqrt(max(scatter, 0.0) + self.last_variance**2)


def is_logged(config: CollectionsConfig) -> bool:
    return tags.GRADIENT_NOISE in config.names and config.keeps(tags.NOISE_SCALE)


def say_unmeasured(reason: str) -> None:
    log.warning("The gradient noise scale is not logged: %s.", reason)


def note_noise(
    config: CollectionsConfig,
    progress: Progress,
    new: Measurement | None,
    batch_size: float,
    *,
    is_scheduled: bool,
) -> dict[str, float]:
    """The tags of `progress.step`. `batch_size` is the number of examples in an update.

    A measurement that is not scheduled, as at the end of a run, counts for its own row only. So it
    does not matter where a run was stopped and resumed. One that overflowed does not count at all.
    """
    sums = _Sums(*progress.noise_sums)
    if new and all(map(math.isfinite, new)):
        sums = sums.plus(new, float(progress.step) ** _RECENCY)
        if is_scheduled:
            progress.noise_sums = list(sums)
    if not (sums.signal or sums.variance):  # Nothing is measured yet, or every gradient was 0.
        return {}
    margin = _STANDARD_ERRORS * sums.standard_error()
    is_bound = sums.signal <= margin
    if is_bound:  # With as much signal as there may be, and so with less noise.
        scale = sums.noise / (1 + margin / sums.variance) / (max(sums.signal, 0.0) + margin)
    else:
        scale = sums.noise / sums.signal
    suggested = 2.0 ** round(math.log2(max(scale, 1.0)))
    if is_bound:  # That is no reason for a smaller batch.
        suggested = max(suggested, batch_size)
    found = {
        tags.NOISE_SCALE: scale,
        tags.NOISE_IS_BOUND: float(is_bound),
        tags.SUGGESTED_BATCH_SIZE: suggested,
        tags.USED_BATCH_SIZE: batch_size,
    }
    return {tag: value for tag, value in found.items() if config.keeps(tag)}
