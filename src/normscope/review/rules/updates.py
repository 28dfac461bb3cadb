"""Updates that are far too large, and layers that do not move."""

from collections.abc import Iterator

import numpy as np

from normscope.interface import Array
from normscope.review.rules.evidence import Evidence, and_others, first_row, held, start_of_stretch
from normscope.runs.findings import Finding

# Shares of a variable's norm. A well-tuned step changes about 0.001.
_LASTING_MEDIAN, _SUDDEN_MEDIAN, _LASTING_LAYER = 0.02, 0.1, 0.5
_STILL = 1e-6
_CONVERGED = 1e-3  # Of the first gradient norm.


def large_updates(evidence: Evidence) -> Iterator[Finding]:
    steps, names, tags, ratios = evidence.updates
    if not len(steps):
        return
    ratios = np.where(ratios == 1, 0, ratios)  # Exactly 1 is a variable that has just left zero.
    median = np.median(ratios, axis=1)
    signs = (median > _SUDDEN_MEDIAN, held(median > _LASTING_MEDIAN), held(ratios > _LASTING_LAYER))
    rows = [row for row in map(first_row, signs) if row is not None]
    if not rows:
        return
    row = min(rows)
    place = int(ratios[row].argmax())
    text = (
        f"One step changed it by {ratios[row, place]:.2g} times its norm, and the median layer by "
        f"{median[row]:.2g}. About 0.001 is usual."
    )
    advice = "Lower optimizer.learning_rate by a factor of ten or more, or warm it up for longer."
    yield Finding("large_updates", int(steps[row]), names[place], text, advice, tags[place])


def stuck(evidence: Evidence) -> Iterator[Finding]:
    steps, names, tags, ratios = evidence.updates
    still = ratios < _STILL
    gradients = evidence.gradients
    if gradients.names and len(gradients.steps):
        # A layer without a gradient has its own finding, and a solved task needs none.
        norms = gradients.values[
            np.searchsorted(gradients.steps, steps).clip(max=len(gradients.steps) - 1)
        ]
        total = np.linalg.norm(norms, axis=1, keepdims=True)
        column = {name: index for index, name in enumerate(gradients.names)}
        for index, name in enumerate(names):
            if name in column:
                still[:, index] &= norms[:, column[name]] > 1e-5 * total[:, 0]
        still &= total >= _CONVERGED * total[:1]
    lasting = held(still & _at_full_rate(evidence, steps)[:, None])
    row = first_row(lasting)
    if row is None:
        return
    affected = np.flatnonzero(lasting[row])
    place = affected[-1]
    onset = start_of_stretch(still[:, place], row)
    text = (
        f"A step changes it by {ratios[row, place]:.1g} of its norm, where about 0.001 is usual."
        + and_others([names[i] for i in affected], names[place])
    )
    advice = "Raise optimizer.learning_rate, loosen the clipping, or take an adaptive optimizer."
    yield Finding("stuck", int(steps[onset]), names[place], text, advice, tags[place])


def _at_full_rate(evidence: Evidence, steps: Array) -> Array:
    """A schedule's warm-up and its tail are meant to move little."""
    logged, rates = evidence.curves["optimizer/learning_rate"]
    if not len(rates):
        return np.ones(len(steps), bool)
    is_full = (rates >= 0.3 * np.maximum.accumulate(rates)) & (
        np.diff(rates, prepend=rates[0]) <= 0
    )
    return np.isin(steps, logged[is_full])
