"""What one line or map stands for: a run, or the seeds of one setting. As in page/series.js."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from normscope.diagnosis.curves import Curve
from normscope.interface import Array
from normscope.review.entries import FAILURES
from normscope.review.loaded_run import LoadedRun
from normscope.review.report import Report, averaged_seeds

PALETTE = (
    *("#2456c9", "#e07b00", "#17915a", "#c7304f", "#7d4fd1"),
    *("#0f9bb0", "#8a6240", "#d45fb5", "#6b7685", "#93a000"),
)
DASHES = ("solid", "dashed", "dotted")


class Series(NamedTuple):
    label: str
    runs: list[LoadedRun]
    colour: str = PALETTE[0]
    dash: str = "solid"

    @property
    def has_failed(self) -> bool:
        return self.runs[0].entry.status in FAILURES

    @property
    def has_findings(self) -> bool:
        return any(run.findings for run in self.runs)

    def ends_unevenly(self, tag: str) -> bool:
        return len({run.curves[tag].steps[-1] for run in self.runs if tag in run.curves}) > 1

    def band(self, tag: str, smoothing: float = 0.0) -> "Band":
        curves = [run.curves[tag] for run in self.runs if tag in run.curves]
        curves = [Curve(steps, smoothed(values, smoothing)) for steps, values in curves]
        return over_seeds(at_all_steps(curves))


class Band(NamedTuple):
    """At each step that any seed logged. With one seed, `low` and `high` are the mean."""

    steps: Array
    mean: Array
    low: Array
    high: Array


def series_of(report: Report, *, joined: bool) -> list[Series]:
    """With `joined`, a setting's seeds are one series: those that finished, if any did."""
    found = []
    for number, (members, label) in enumerate(zip(report.groups, report.group_labels, strict=True)):
        runs = [report.runs[index] for index in members if report.runs[index].blocks]
        sound = averaged_seeds(runs) if joined else []
        colour, turn = PALETTE[number % len(PALETTE)], number // len(PALETTE)
        if sound:
            count = f" (n={len(sound)})" if report.has_seeds else ""
            found.append(Series(label + count, sound, colour, DASHES[turn % len(DASHES)]))
        alone = [run for run in runs if not any(run is seed for seed in sound)]
        for rank, run in enumerate(alone, start=bool(sound)):
            dash = DASHES[(turn + rank) % len(DASHES)]
            if len(report.groups) == 1:
                colour, dash = PALETTE[rank % len(PALETTE)], "solid"
            status = "" if run.entry.status == "finished" else f" ({run.entry.status})"
            found.append(Series(run.entry.label + status, [run], colour, dash))
    return found


def smoothed(values: Array, weight: float) -> Array:
    """TensorBoard's moving average, which is not biased towards zero at the start."""
    result, is_finite = values.astype(np.float64), np.isfinite(values)
    if weight:
        totals = list(accumulate(result[is_finite].tolist(), lambda t, value: weight * t + value))
        masses = np.cumsum(weight ** np.arange(len(totals)))
        result[is_finite] = totals / masses
    return result


def at_all_steps(curves: Sequence[Curve]) -> list[Curve]:
    """Each curve at the steps that any of them has, between its own first and last step.

    Otherwise a mean would jump between seeds that log at different steps. A curve is linear
    between its rows, and keeps the earlier value if one of the two is not finite.
    """
    if len(curves) == 1:
        return list(curves)
    steps, found = np.unique(np.concatenate([[], *(curve.steps for curve in curves)])), []
    for curve in curves:
        own = steps[(steps >= curve.steps[0]) & (steps <= curve.steps[-1])]
        between = np.interp(own, *curve)
        earlier = curve.values[np.searchsorted(curve.steps, own, side="right") - 1]
        found.append(Curve(own, np.where(np.isfinite(between), between, earlier)))
    return found


def aligned(curves: Sequence[Curve]) -> tuple[Array, Array, Array]:
    """The steps that any curve has, the values [curves, steps], and which of those were logged."""
    steps = np.unique(np.concatenate([[], *(curve.steps for curve in curves)]))
    values = np.full((len(curves), len(steps)), np.nan)
    logged = np.zeros(values.shape, bool)
    for row, curve in enumerate(curves):
        columns = np.searchsorted(steps, curve.steps)
        values[row, columns], logged[row, columns] = curve.values, True
    return steps, values, logged


def over_seeds(curves: Sequence[Curve]) -> Band:
    """The mean, and one sample standard deviation to either side of it.

    Below positive values the band ends at the smallest of them, if it would otherwise pass zero.
    """
    steps, values, logged = aligned(curves)
    if not len(steps):
        return Band(steps, steps, steps, steps)
    with np.errstate(all="ignore"):
        mean = values.mean(axis=0, where=logged)
        squares = ((values - mean) ** 2).sum(axis=0, where=logged)
        spread = np.sqrt(squares / np.maximum(logged.sum(axis=0) - 1, 1))
        least = values.min(axis=0, where=logged, initial=np.inf)
        low = np.where((mean <= spread) & (least > 0), least, mean - spread)
        return Band(steps, mean, low, mean + spread)
