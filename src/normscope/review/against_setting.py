"""A result against a setting: its points over seeds, and which of them a line joins.

As in page/against_setting.js.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from normscope.errors import UserError, suggest
from normscope.review.entries import FAILURES, RunEntry, best_known
from normscope.review.labels import brief
from normscope.review.loaded_run import LoadedRun
from normscope.review.report import Report, averaged_seeds
from normscope.review.result_columns import higher_is_better, result_named
from normscope.review.settings import ending_in, setting_of, swept_key, united
from normscope.review.tables import Table, setting_text
from normscope.runs.directory import SUCCESSES

_MOST_LINES = 10  # More lines than colours, with hardly a second point in any, are a search.


@dataclass
class Point:
    """The runs that differ only in what is averaged."""

    entry: RunEntry  # The one that knows most of their settings. A waiting job knows few.
    settings: dict[str, Any]  # The x key first, and then the others that differ between points.
    averaged: list[tuple[LoadedRun, float]]
    unfinished: list[tuple[LoadedRun, float]]  # With the values that they have so far.
    failed: list[LoadedRun]  # Also those whose value is not finite.

    @property
    def x(self) -> Any:
        return next(iter(self.settings.values()))

    @property
    def values(self) -> list[float]:
        return [value for _, value in self.averaged]

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.averaged else None

    @property
    def spread(self) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(self.values) if len(self.averaged) > 1 else None


class Line(NamedTuple):
    label: str
    colour: int  # The place of its value among those of the second setting,
    variant: int  # and of its further settings among theirs.
    points: list[Point]  # Along the x axis.


class Plot(NamedTuple):
    key: str
    tag: str
    step: int | None
    lines: list[Line]
    is_scatter: bool  # The values were sampled, so no two points differ in the x key alone.
    coupled: list[str]  # Keys whose numbers go one to one with the x values, and make no lines.
    left_out: list[LoadedRun]  # They have no such setting or no value, or repeat a seed.
    title: str = ""  # The setting that its points share, if it is one of several panels.
    best: Sequence[Point] = ()  # Those that a figure marks.

    @property
    def points(self) -> list[Point]:
        return [point for line in self.lines for point in line.points]


def against_setting(
    report: Report,
    key: str,
    tag: str | None = None,
    *,
    step: int | None = None,
    by: str | None = None,
    each_run: bool = False,
) -> Plot:
    """`key` and `by` may be the ends of keys. Without a `tag`, it takes the leading result."""
    key = swept_key(report.entries, key, "--x")
    by = by and swept_key(report.entries, by, "--by")
    tag = _checked_tag(report, tag, step)
    if by == key:
        raise UserError(f"{key} is on the x axis, so it cannot also be the second setting.")
    apart = [name for name in report.averaged_keys if each_run and name in report.chosen]
    second = [by] if by else []
    others = [name for name in united([second, report.group_keys, apart]) if name != key]
    points, left_out = [], []
    for group in ([report.runs[index] for index in members] for members in report.groups):
        for (x, *_), runs in _grouped(group, [key, *second, *apart]).items():
            point, without_value = _point(runs, [key, *others], tag, step)
            left_out += runs if x is None else without_value
            if x is not None and (point.averaged or point.unfinished or point.failed):
                points.append(point)
    if not any(point.averaged or point.unfinished for point in points):
        last = max(run.entry.step or 0 for run in report.runs)
        where = "" if step is None else f" at step {step}. The last step is {last}"
        raise UserError(f"No run that has {key} and did not fail has a value of {tag}{where}.")
    points.sort(key=lambda point: _in_order([point.x]))
    xs = [point.x for point in points]
    coupled = [key for key in others if is_coupled(xs, [point.settings[key] for point in points])]
    lines, is_scatter = _lines(points, key, [name for name in others if name not in coupled])
    return Plot(key, tag, step, lines, is_scatter, coupled, left_out)


def in_panels(plot: Plot, key: str) -> list[Plot]:
    """One plot for each value of a further setting, beginning with the one that leaves it out."""
    known = list(plot.points[0].settings)
    if key not in known[1:] or key in plot.coupled:
        raise UserError(f"--panels is {key}, but should be a setting that tells lines apart.")
    others = [name for name in known[1:] if name not in (key, *plot.coupled)]
    panels, name = [], key.rpartition(".")[2]
    values = in_order(point.settings[key] for point in plot.points)
    for value in sorted(values, key=lambda value: value not in (None, "null", "[]")):
        points = [point for point in plot.points if point.settings[key] == value]
        points.sort(key=lambda point: _in_order([point.x]))
        lines, is_scatter = _lines(points, plot.key, others)
        title = f"no {name}" if value is None else f"{name}={value_text(value)}"
        panels.append(plot._replace(lines=lines, is_scatter=is_scatter, title=title))
    return panels


def with_best_points(plot: Plot, report: Report) -> Plot:
    """Each line's best mean."""
    choose = max if higher_is_better(plot.tag, report.entries) else min
    finished = ([point for point in line.points if point.averaged] for line in plot.lines)
    best = [choose(points, key=lambda point: point.mean or 0.0) for points in finished if points]
    return plot._replace(best=best)


def rows_of(plot: Plot) -> list[dict[str, Any]]:
    return [
        point.settings
        | {
            "tag": plot.tag,
            "mean": point.mean,
            "std": point.spread,
            "n": len(point.averaged),
            "failed": len(point.failed),
            "unfinished": len(point.unfinished),
            "runs": [run.entry.name for run, _ in point.averaged],
            "values": point.values,
        }
        for point in plot.points
    ]


def sorted_by(table: Table, key: str) -> Table:
    """A table of means has no column for a key that is averaged, and stays as it is."""
    columns = [place for place, column in enumerate(table.columns) if column.name == key]
    rows = sorted(table.rows, key=lambda row: _in_order(row[column] for column in columns))
    return table._replace(rows=rows)


def in_order(values: Iterable[Any]) -> list[Any]:
    """The distinct values of a setting: numbers by size, and then texts."""
    return sorted(set(values), key=lambda value: _in_order([value]))


def value_text(value: Any) -> str:
    return setting_text(value) if isinstance(value, float) else str(value)


def _in_order(values: Iterable[Any]) -> list[tuple[int, Any]]:
    """A key to sort by."""
    return [(2, 0) if value is None else (isinstance(value, str), value) for value in values]


def _checked_tag(report: Report, tag: str | None, step: int | None) -> str:
    results = [column.name for column in report.results]
    logged = sorted({name for run in report.runs for name in run.curves})
    if tag is None:
        if not results:
            raise UserError("No run has a result yet. Name a logged tag, such as losses/total.")
        # The best value has no step, but its curve has.
        tag = results[0] if step is None else results[0].removeprefix("best ")
    if any(tag in run.layers for run in report.runs) and tag not in logged:
        first = next(name for name in logged if name.startswith(f"{tag}/"))
        raise UserError(f"The tag {tag!r} is a whole collection. Name one curve, such as {first}.")
    if tag not in results + logged:
        if not ending_in(tag, results):
            raise UserError(f"The tag {tag!r} is in no run. {suggest(tag, results + logged)}")
        tag = result_named(tag, results, "--tag")
    if step is not None and tag not in logged:
        raise UserError(f"{tag!r} is a result of a whole run, and has no value at step {step}.")
    return tag


def _grouped(runs: Iterable[LoadedRun], keys: Sequence[str]) -> dict[Any, list[LoadedRun]]:
    """A group of seeds falls apart only if a key that is drawn is also averaged, such as `seed`."""
    found = defaultdict(list)
    for run in runs:
        found[tuple(setting_of(run.entry, key) for key in keys)].append(run)
    return found


def _point(
    runs: list[LoadedRun], keys: Sequence[str], tag: str, step: int | None
) -> tuple[Point, list[LoadedRun]]:
    """With the runs that have no part in it."""
    known = best_known(run.entry for run in runs)
    point = Point(known, {key: setting_of(known, key) for key in keys}, [], [], [])
    seeds, without_value = averaged_seeds(runs), []
    for run in runs:
        value, is_finished = _value_of(run, tag, step), run.entry.status in SUCCESSES
        is_seed = any(run is seed for seed in seeds)
        if run.entry.status in FAILURES or (value is not None and not math.isfinite(value)):
            point.failed.append(run)
        elif value is None or (is_finished and not is_seed):
            without_value.append(run)
        elif is_seed and (is_finished or step is not None):
            point.averaged.append((run, value))
        else:
            point.unfinished.append((run, value))
    return point, without_value


def _value_of(run: LoadedRun, tag: str, step: int | None) -> float | None:
    if step is None and tag in run.entry.metrics:
        return run.entry.metrics[tag]
    curve = run.curves.get(tag)
    if curve is None or step is None:
        return None if curve is None else float(curve.values[-1])
    return run.value_at(tag, step) if curve.steps[0] <= step <= (run.entry.step or 0) else None


def _lines(points: list[Point], key: str, others: list[str]) -> tuple[list[Line], bool]:
    """And whether they are a scatter, in which at most one setting gives the colours."""

    def values_of(name: str) -> list[Any]:
        return [point.settings[name] for point in points]

    def cells(point: Point, names: Sequence[str]) -> tuple[Any, ...]:
        return tuple(point.settings[name] for name in names)

    keys = [name for name in others if len(set(values_of(name))) > 1]
    count = len({cells(point, keys) for point in points})
    is_search = count > _MOST_LINES and len(points) < 1.5 * count
    is_scatter = is_search or any(_is_sampled(values_of(name)) for name in (key, *keys))
    if is_scatter:
        few = [name for name in keys if len(set(values_of(name))) <= _MOST_LINES]
        keys = [name for name in few if not _is_sampled(values_of(name))][:1]
    # In a folder of several sweeps, most keys say again what an earlier one has said.
    kinds = [len({cells(point, keys[:end]) for point in points}) for end in range(len(keys) + 1)]
    keys = [name for place, name in enumerate(keys) if kinds[place + 1] > kinds[place]]
    settings = sorted({cells(point, keys) for point in points}, key=_in_order)
    colours = list(dict.fromkeys(own[:1] for own in settings))
    variants = sorted({own[1:] for own in settings}, key=_in_order)
    lines = []
    for own in settings:
        members = [point for point in points if cells(point, keys) == own]
        named = [name for name, value in zip(keys, own, strict=True) if value is not None]
        label = " ".join(brief(members[0].entry, name, [key, *others]) for name in named)
        if keys and not named:
            label = f"no {keys[0]}"
        lines.append(Line(label, colours.index(own[:1]), variants.index(own[1:]), members))
    return lines, is_scatter


def is_coupled(xs: list[Any], values: list[Any]) -> bool:
    """As a layer's width is with the model's. Two keys that were sampled only seem to be."""
    if not all(isinstance(value, int | float) for value in values) or _is_sampled(values):
        return False
    return 1 < len(set(zip(xs, values, strict=True))) == len(set(values)) == len(set(xs))


def _is_sampled(values: list[Any]) -> bool:
    """Most points have a value of their own, with more digits than anyone types."""
    drawn = {
        value for value in values if isinstance(value, float) and float(f"{value:.8g}") != value
    }
    return len(drawn) > len(values) / 2
