"""The coordinate check: how each layer's change, or its size, goes with the size of the model."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from normscope.errors import UserError
from normscope.interface import Array
from normscope.review.against_setting import is_coupled
from normscope.review.entries import FAILURES
from normscope.review.labels import labels
from normscope.review.layer_names import merged, shared_names
from normscope.review.loaded_run import LoadedRun
from normscope.review.report import Report, once
from normscope.review.settings import setting_of, swept_key, values_of
from normscope.review.significance import UPPER_QUANTILE
from normscope.runs.tags import CHANGES, RMS

CHECKED = (CHANGES, RMS)
# A wrong scale typically gives a slope of a half or more, as of a sum of independent terms.
STEADY = 0.25
_EARLY = 10  # Steps. Later, what each model has learnt hides how it was scaled.
_ROUNDING = 1e-5  # Of a value.
_SIZE = re.compile(
    r"width|dim|depth|unit|layer|block|hidden|channel|filter|feature|head|emb|d_model|^size$"
)


class Layer(NamedTuple):
    name: str
    trend: str  # rises, falls, steady or unclear. Without a slope: zero, not finite or one size.
    slope: float | None  # On log-log axes, with its 95% interval if there are three runs or more.
    low: float | None
    high: float | None
    means: list[float | None]  # Geometric ones over the seeds, for each of the check's sizes.
    repeats: bool  # It has the values of the layer before it, as a reshaping does.


class Check(NamedTuple):
    """Of runs that differ only in their size, in what goes with it, and in what is averaged."""

    key: str
    collection: str
    label: str  # Their other settings.
    step: int
    sizes: list[float]
    layers: list[Layer]
    runs: list[LoadedRun]  # Those that count. One that diverged later is among them.
    left_out: list[LoadedRun]  # They have no such values at that step, or repeat a seed.
    coupled: list[str]  # The keys that change with the size.
    is_size: bool  # Of the model, unlike a learning rate.

    @property
    def fitted(self) -> list[Layer]:
        """The layers that are drawn and counted."""
        return [layer for layer in self.layers if layer.slope is not None and not layer.repeats]


def size_keys(report: Report) -> list[str]:
    """The swept settings that get a check without being asked for."""

    def logged(runs: Sequence[LoadedRun]) -> list[LoadedRun]:
        return [run for run in runs if not run.layers.keys().isdisjoint(CHECKED)]

    def has_two_sizes(key: str) -> bool:
        groups, _ = _alike_but_for(report, key)
        return any(len({_size_of(run, key) for run in logged(runs)}) > 1 for _, runs in groups)

    keys = report.group_keys if logged(report.runs) else []
    return [key for key in keys if _is_size(report, key) and has_two_sizes(key)]


def coordinate_checks(
    report: Report, key: str | None, collection: str = CHANGES, step: int | None = None
) -> list[Check]:
    """For what a user typed: `key` may be the end of a key, or None for the swept size."""
    if collection not in CHECKED:
        raise UserError(f"A coordinate check takes {' or '.join(CHECKED)}, not {collection!r}.")
    if not any(collection in run.layers for run in report.runs):
        raise UserError(f"No run logged {collection}. Train them with collections=geometry.")
    if key is None and not size_keys(report):
        raise UserError("These runs differ in no width or depth. Name the setting to check.")
    key = size_keys(report)[0] if key is None else swept_key(report.entries, key, "--x")
    for run in report.runs:
        if (value := setting_of(run.entry, key)) is not None and not _size_of(run, key):
            raise UserError(
                f"{key} is {value!r} in {run.entry.name}, but the log axis of a coordinate check "
                "needs positive numbers. Leave such runs out with --filter."
            )
    last = max(run.entry.step or 0 for run in report.runs)
    if step is not None and not 1 <= step <= last:
        raise UserError(f"--step is {step}, but should be from 1 to the last step, {last}.")
    if found := checks_of(report, key, collection, step):
        return found
    raise UserError(
        f"A coordinate check needs runs that differ only in {key} and have logged {collection} at "
        "the same step, but there are no two such runs."
    )


def checks_of(report: Report, key: str, collection: str, step: int | None = None) -> list[Check]:
    """One for each choice of the other settings, at the last step up to `step` that it logged."""
    groups, coupled = _alike_but_for(report, key)
    found, is_size = [], _is_size(report, key)
    for label, group in groups:
        chosen = _chosen_step(group, collection, step)
        counted = _counted(group, key, collection, chosen)
        own = [_size_of(run, key) for run in counted]
        if len(set(own)) > 1:
            layers = _layers(counted, np.array(own), collection, chosen)
            left_out = [run for run in group if not any(run is one for one in counted)]
            measured = chosen, sorted(set(own)), layers, counted, left_out
            found.append(Check(key, collection, label, *measured, coupled, is_size))
    return found


def shared_steps(runs: Sequence[LoadedRun], collection: str) -> Array:
    """Those that all runs logged. Failures count only if all failed, and while they were finite."""
    having = [run for run in runs if collection in run.layers]
    sound = [run for run in having if run.entry.status not in FAILURES]
    steps = [run.curves[f"{collection}/{run.layers[collection][-1]}"].steps for run in sound]
    if not sound:
        tags = ((run, f"{collection}/{name}") for run in having for name in run.layers[collection])
        steps = [run.curves[tag].finite().steps for run, tag in tags]
    return reduce(np.intersect1d, steps) if steps else np.zeros(0, np.int64)


def _alike_but_for(report: Report, key: str) -> tuple[list[tuple[str, list[LoadedRun]]], list[str]]:
    """The runs by size, in labelled groups of equal other settings; and the keys that follow it."""
    runs = [run for run in report.runs if _size_of(run, key)]
    sizes = [_size_of(run, key) for run in runs]
    settings = {k: [setting_of(run.entry, k) for run in runs] for k in report.group_keys}
    settings.pop(key, None)
    coupled = [name for name, values in settings.items() if is_coupled(sizes, values)]
    names = settings.get("name", [])
    if len(set(zip(names, sizes, strict=False))) == len(set(names)):
        settings.pop("name", None)  # A watched run is often named after its size.
    others = [name for name in settings if name not in coupled]
    groups: dict[tuple[str, ...], list[LoadedRun]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: _size_of(run, key)):
        groups[values_of(run.entry, others)].append(run)
    titles = labels([group[0].entry for group in groups.values()], others)
    return list(zip(titles, groups.values(), strict=True)), coupled


def _size_of(run: LoadedRun, key: str) -> float:
    """0 if the run has none that a log axis can show."""
    value = setting_of(run.entry, key)
    return value if isinstance(value, int | float) and 0 < value < np.inf else 0


def _is_size(report: Report, key: str) -> bool:
    """A whole number of the model's, or a setting of it or of a watched run that is so named."""
    values = {setting_of(entry, key) for entry in report.entries} - {None}
    if key.startswith("model.") and all(isinstance(value, int) for value in values):
        return True
    is_named = _SIZE.search(key.rpartition(".")[2].lower())
    return key.startswith(("model.", "settings.")) and bool(is_named)


def _chosen_step(runs: Sequence[LoadedRun], collection: str, asked: int | None) -> int:
    """By default an early one, but none before anything has moved, as at the start of a warm-up."""
    steps = shared_steps(runs, collection).tolist() or [asked or 1]
    first = max(bisect_right(steps, asked or _EARLY) - 1, 0)
    if asked:
        return int(steps[first])
    moved = (s for s in steps[first:] if any(_values(run, collection, s).any() for run in runs))
    return int(next(moved, steps[first]))


def _values(run: LoadedRun, collection: str, step: int) -> Array:
    """Of each of its layers, with NaN for one not logged at that step. Empty if none was."""
    logged: dict[str, float] = {}
    for block in run.blocks:
        for column in np.flatnonzero(block.steps == step):
            logged.update(zip(block.tags, block.values[:, column].tolist(), strict=True))
    tags = [f"{collection}/{name}" for name in run.layers.get(collection, ())]
    return np.array([] if logged.keys().isdisjoint(tags) else [logged.get(t, np.nan) for t in tags])


def _counted(runs: Sequence[LoadedRun], key: str, collection: str, step: int) -> list[LoadedRun]:
    by_size = defaultdict(list)
    for run in runs:
        values = _values(run, collection, step)
        if len(values) and (run.entry.status not in FAILURES or np.isfinite(values).all()):
            by_size[_size_of(run, key)].append(run)
    return [run for seeds in by_size.values() for run in once(seeds)]


def _layers(runs: Sequence[LoadedRun], sizes: Array, collection: str, step: int) -> list[Layer]:
    orders = shared_names([run.layers[collection] for run in runs])
    rows = {name: row for row, name in enumerate(merged(orders))}
    values, exists = np.ones((len(rows), len(runs))), np.zeros((len(rows), len(runs)), bool)
    for column, (run, order) in enumerate(zip(runs, orders, strict=True)):
        own = [rows[name] for name in order]
        values[own, column], exists[own, column] = _values(run, collection, step), True
    with np.errstate(all="ignore"):
        logs = np.log(values)  # [layers, runs], and 0 where a run lacks the layer.
        slopes, reaches = _fitted(np.log(sizes), logs, exists)
        of_size = sizes[:, None] == np.unique(sizes)  # [runs, sizes]
        counts = exists.astype(int) @ of_size
        means = np.exp(np.where(of_size, logs[..., None], 0).sum(axis=1) / counts)
        is_equal = (abs(np.diff(logs, axis=0)) < _ROUNDING) & (exists[1:] == exists[:-1])
    repeats = [False, *is_equal.all(axis=1).tolist()]
    layers = []
    for name, row in rows.items():
        slope, reach = float(slopes[row]), float(reaches[row])
        trend = _why_no_slope(values[row], int(np.count_nonzero(counts[row])))
        figures = [np.nan] * 3 if trend else [slope, slope - reach, slope + reach]
        known = [one if np.isfinite(one) else None for one in [*figures, *means[row].tolist()]]
        trend = trend or _trend(slope, reach)
        layers.append(Layer(name, trend, known[0], known[1], known[2], known[3:], repeats[row]))
    return layers


def _fitted(x: Array, y: Array, exists: Array) -> tuple[Array, Array]:
    """For each row of `y`: its least-squares slope, and half the width of that slope's interval."""
    dx, dy = (
        np.where(exists, part - part.mean(axis=1, where=exists, keepdims=True), 0)
        for part in (np.broadcast_to(x, y.shape), y)
    )
    squares, freedom = (dx**2).sum(axis=1), exists.sum(axis=1) - 2
    slopes = (dx * dy).sum(axis=1) / squares
    variance = ((dy - slopes[:, None] * dx) ** 2).sum(axis=1) / freedom / squares
    return slopes, stdtrit(freedom, UPPER_QUANTILE) * np.sqrt(variance)


def _why_no_slope(values: Array, sizes: int) -> str:
    if not np.isfinite(values).all():
        return "not finite"
    return "zero" if (values <= 0).any() else "one size" if sizes < 2 else ""


def _trend(slope: float, reach: float) -> str:
    """`reach` is NaN with only two runs, which leave no scatter to judge by."""
    if abs(slope) < STEADY:
        return "unclear" if abs(slope) + reach > 2 * STEADY else "steady"
    return "unclear" if reach >= abs(slope) else "rises" if slope > 0 else "falls"
