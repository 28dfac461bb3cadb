"""A panel with a line for each series: a tag over time, or a collection against depth."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from normscope.diagnosis.curves import Curve
from normscope.diagnosis.evidence import is_bias
from normscope.errors import UserError
from normscope.interface import Array
from normscope.review.figures.lettering import NAMES, CountFormatter, wrapped
from normscope.review.figures.series import Band, Series, over_seeds
from normscope.review.layer_names import LINEAR, MEANINGS, merged
from normscope.review.loaded_run import LoadedRun
from normscope.runs.tags import EXAMPLES_SEEN

Scale = Literal["log", "linear"] | None
LAYER_FONT_SIZE = 6.5
LEAVING = {"^": "above the chart", "v": "below the chart"}
EDGE_MARK = {"ls": "", "ms": 6, "clip_on": False, "mew": 1.5, "zorder": 4}
_MOST_LABELS = 100
_MOST_TIMES_LARGER = 10  # Than the runs without findings, that the axis still makes room for.
_MOST_BAND_POINTS = 2000  # More than a panel has pixels at 300 dpi.


def draw_curves(
    axes: Any, series: Sequence[Series], tag: str, *, smoothing: float, x: str, scale: Scale
) -> None:
    """A mark shows where a run leaves the axis."""
    bands = [(one, one.band(tag, smoothing)) for one in series]
    fitted = _fitted(bands)
    every = _finite([band.mean for _, band in bands])
    is_log = scale == "log" or (not scale and _spans_decades(fitted if len(fitted) else every))
    axes.set(yscale="log" if is_log else "linear", xlabel=x.replace("_", " "))
    if axes.get_xscale() == "linear":
        axes.xaxis.set_major_formatter(CountFormatter())
    limits = _limits(fitted, every, is_log)
    for one, band in bands:
        if not any(tag in run.curves for run in one.runs):
            continue
        places = band.steps if x == "step" else _examples_at(one.runs, band.steps)
        marker = "o" if len(places) < 12 else None
        axes.plot(places, band.mean, color=one.colour, ls=one.dash, marker=marker, gid=one.label)
        if len(one.runs) > 1:
            outline = _outline(places, band, is_log=axes.get_xscale() == "log")
            axes.fill_between(*outline, color=one.colour, alpha=0.2, lw=0)
        _mark_edges(axes, one, places, band.mean, limits or (0 if is_log else -np.inf, np.inf))
    if limits:
        axes.set_ylim(limits)


def depth_names(runs: Sequence[LoadedRun], collection: str) -> list[str]:
    """Without biases, whose norms would make the line zigzag."""
    names = merged(run.layers.get(collection, ()) for run in runs)
    return [name for name in names if not is_bias(name)] or names


def depth_profile(run: LoadedRun, collection: str, names: Sequence[str], step: int) -> Curve:
    return run.profile([f"{collection}/{name}" for name in names], step)


def draw_depth(
    axes: Any, series: Sequence[Series], collection: str, names: list[str], step: int, scale: Scale
) -> None:
    bands = [
        (one, over_seeds([depth_profile(run, collection, names, step) for run in one.runs]))
        for one in series
    ]
    values = _finite([band.mean for _, band in bands])
    is_wide = collection not in LINEAR and _spans_decades(values, decades=1)
    is_log = scale == "log" or (not scale and is_wide)
    if is_log:
        axes.set_xscale("log", nonpositive="mask")
    for one, band in (pair for pair in bands if len(pair[1].steps)):
        axes.plot(band.mean, band.steps, color=one.colour, ls=one.dash, marker="o", gid=one.label)
        is_zero = is_log & (band.mean == 0)
        shade = {"color": one.colour, "alpha": 0.2, "lw": 0}
        axes.fill_betweenx(band.steps, band.low, band.high, where=~is_zero, **shade)
        if is_zero.any():  # A log axis has no place for it, so it is marked on the left edge.
            rows, edge = band.steps[is_zero], axes.get_yaxis_transform()
            axes.plot(0 * rows + 0.015, rows, "<", color=one.colour, ms=4, transform=edge)
    axes.set_xlabel(wrapped(f"{MEANINGS.get(collection, collection)} at step {step}", 2.8))
    label_layers(axes, names)


def label_layers(axes: Any, names: Sequence[str], most: int = _MOST_LABELS) -> None:
    rows = range(0, len(names), -(-len(names) // most))
    axes.set_yticks(rows, [names[row] for row in rows], fontsize=LAYER_FONT_SIZE, parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.yaxis.set_gid(NAMES)
    axes.set_ylabel("layer, from the input at the top")


def _fitted(bands: Sequence[tuple[Series, Band]]) -> Array:
    """The values of the runs without findings, and of others of their size that did not fail.

    The best setting of a sweep often has a finding, such as large updates.
    """
    ends = [(one, _finite([band.low, band.high])) for one, band in bands if not one.has_failed]
    sound = _finite([values for one, values in ends if not one.has_findings])
    largest = _MOST_TIMES_LARGER * abs(sound).max(initial=0)
    return _finite([values for _, values in ends if abs(values).max(initial=0) <= largest])


def _outline(places: Array, band: Band, *, is_log: bool) -> tuple[Array, Array, Array]:
    """A long band by its extremes in narrow stretches. Matplotlib simplifies only lines itself."""
    if len(places) <= _MOST_BAND_POINTS:
        return places, band.low, band.high
    spaced = np.geomspace if is_log else np.linspace
    borders = spaced(places[places > 0][0], places[-1], _MOST_BAND_POINTS)
    starts = np.union1d(np.searchsorted(places, borders[:-1]), [0, len(places) - 1])
    return places[starts], np.fmin.reduceat(band.low, starts), np.fmax.reduceat(band.high, starts)


def _finite(parts: Sequence[Array]) -> Array:
    values = np.concatenate([[], *parts])
    return values[np.isfinite(values)]


def _spans_decades(values: Array, decades: int = 2) -> bool:
    values = values[values != 0]
    return bool(len(values) and values.min() > 0 and values.max() > 10**decades * values.min())


def _limits(fitted: Array, every: Array, is_log: bool) -> tuple[float, float] | None:
    """None if the axis can hold all runs without flattening the sound ones."""
    if is_log:
        fitted, every = np.log10(fitted[fitted > 0]), np.log10(every[every > 0])
    span = np.ptp(fitted) if len(fitted) else 0
    if not span:
        return None
    is_below, is_above = every.min() < fitted.min() - span, every.max() > fitted.max() + span
    if not (is_below or is_above):
        return None
    low = fitted.min() - 0.3 * span if is_below else min(fitted.min(), every.min()) - 0.05 * span
    high = fitted.max() + 0.3 * span if is_above else max(fitted.max(), every.max()) + 0.05 * span
    return (10**low, 10**high) if is_log else (low, high)


def _mark_edges(
    axes: Any, one: Series, places: Array, values: Array, limits: tuple[float, float]
) -> None:
    """A triangle where the curve first leaves the axis, and a cross where the run diverged."""
    style = {"color": one.colour, **EDGE_MARK}
    edge = axes.get_xaxis_transform()
    is_finite = np.isfinite(values)
    for is_beyond, marker, y in ((values > limits[1], "^", 1), (values <= limits[0], "v", 0)):
        if (is_finite & is_beyond).any():
            axes.plot(places[is_finite & is_beyond][0], y, marker=marker, transform=edge, **style)
    if not is_finite.all():
        axes.plot(places[~is_finite][0], 1, marker="x", transform=edge, **style)
    elif one.runs[0].entry.status == "diverged":
        axes.plot(places[-1], np.clip(values[-1], *limits), marker="x", **style)


def _examples_at(runs: Sequence[LoadedRun], steps: Array) -> Array:
    known = [run.curves[EXAMPLES_SEEN] for run in runs if EXAMPLES_SEEN in run.curves]
    if not known:
        raise UserError(f"{runs[0].entry.path} did not log {EXAMPLES_SEEN}. Use --x step.")
    # A mean is taken at each step. A fold's last batch may be smaller than another's.
    step = min(curve.steps[-1] for curve in known)
    seen = [np.interp(step, *curve) for curve in known]
    if max(seen) > 1.05 * min(seen):
        raise UserError(
            f"The runs of one mean have seen from {min(seen):g} to {max(seen):g} examples at step "
            f"{step}, but must have seen equally many. Use --x step or --each-run."
        )
    return np.interp(steps, *max(known, key=lambda curve: curve.steps[-1]))
