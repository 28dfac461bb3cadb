"""Coordinate checks in sentences and as a table."""

from collections.abc import Iterable, Sequence
from typing import Any

from normscope.errors import some_of
from normscope.review.against_setting import value_text
from normscope.review.coordinate_check import STEADY, Check, Layer
from normscope.review.entries import FAILURES
from normscope.review.labels import brief
from normscope.review.loaded_run import LoadedRun
from normscope.review.tables import Column, Table

HOW_TO_READ = (
    "A slope is fitted to all runs on log-log axes, and has a 95% interval. A slope of 1 means "
    f"that the value doubles with the setting. One within {STEADY} of 0 counts as steady."
)
_MOST_NAMED = 4
_WITHOUT_A_SLOPE = {
    "zero": "Zero in some or all runs, so without a slope",
    "not finite": "Not finite in some or all runs",
    "one size": "At only one size",
}


def verdict_of(check: Check) -> str:
    """Which layers blow up or fade, the steepest first, and what that does not cover."""
    first, last = value_text(check.sizes[0]), value_text(check.sizes[-1])
    span = f"from {check.key}={first} to {last}"
    span = f"as the model grows {span}" if check.is_size else span
    sentences = [f"In {check.collection} at step {check.step}, {_findings(check)} {span}."]
    for trend in ("rises", "falls"):
        if layers := _steepest(check, trend):
            sentences.append(f"{_verb(check, trend)[2]}: {_with_slopes(layers)}.")
    if unclear := _steepest(check, "unclear"):
        sentences.append(f"The runs scatter too much to tell for {_with_slopes(unclear)}.")
        sentences.append("More seeds or sizes would decide.")
    for trend, words in _WITHOUT_A_SLOPE.items():
        if names := [layer.name for layer in check.layers if layer.trend == trend]:
            sentences.append(f"{words}: {some_of(names, _MOST_NAMED)}.")
    if repeats := [layer.name for layer in check.layers if layer.repeats]:
        sentences.append(f"The same as the layer before: {some_of(repeats, _MOST_NAMED)}.")
    if len(check.runs) == 2:
        sentences.append("Two runs cannot tell a slope from chance, so add a size or a seed.")
    if check.coupled:
        sentences.append(f"Also changing: {some_of(check.coupled)}.")
    if failed := [run for run in check.runs if run.entry.status in FAILURES]:
        sentences.append(f"Counted, but failed later: {_named(failed, check.key)}.")
    if check.left_out:
        why = "Left out, with no finite values at that step or a repeated seed"
        sentences.append(f"{why}: {_named(check.left_out, check.key)}.")
    return " ".join(sentences)


def titled_verdict(check: Check) -> str:
    return f"{check.label}: {verdict_of(check)}" if check.label else verdict_of(check)


def unchecked_runs(runs: Sequence[LoadedRun], checks: Sequence[Check]) -> str:
    """A sentence, if some runs have no part in any check of a collection."""
    names = {check.collection for check in checks}
    covered = {(c.collection, run.entry.path) for c in checks for run in (*c.runs, *c.left_out)}
    others = [run for run in runs if any((name, run.entry.path) not in covered for name in names)]
    why = "In no check, for lack of values at two sizes with their other settings"
    return f"{why}: {_named(others, checks[0].key)}." if others else ""


def as_dict(check: Check) -> dict[str, Any]:
    return {
        "setting": check.label,
        "verdict": verdict_of(check),
        "key": check.key,
        "collection": check.collection,
        "step": check.step,
        "sizes": check.sizes,
        "runs": [run.entry.name for run in check.runs],
        "left_out": [run.entry.name for run in check.left_out],
        "layers": [layer._asdict() for layer in check.layers],
    }


def slopes_table(checks: Sequence[Check]) -> Table:
    """A row for each check and layer, with its value at each size."""
    sizes = sorted({size for check in checks for size in check.sizes})
    columns = [Column("setting", "run"), Column("tag", "run"), Column("step", "count")]
    columns += [Column("slope", "difference"), Column("low", "spread"), Column("high", "spread")]
    columns += [Column("trend", "status")]
    columns += [Column(f"at {value_text(size)}", "metric") for size in sizes]
    rows = []
    for check in checks:
        for name, trend, slope, low, high, means, _ in check.layers:
            by_size = dict(zip(check.sizes, means, strict=True))
            row = [check.label, f"{check.collection}/{name}", check.step, slope, low, high, trend]
            rows.append([*row, *map(by_size.get, sizes)])
    return Table(columns, rows, HOW_TO_READ)


def _verb(check: Check, trend: str) -> tuple[str, str, str]:
    """For one layer, for several, and before a list. It is no fault if a higher rate moves more."""
    if check.is_size:
        verbs = ("blows up", "blow up", "Blowing up"), ("fades", "fade", "Fading")
    else:
        verbs = ("rises", "rise", "Rising"), ("falls", "fall", "Falling")
    return verbs[trend == "falls"]


def _findings(check: Check) -> str:
    total = len(check.fitted)
    counts = {trend: len(_steepest(check, trend)) for trend in ("rises", "falls")}
    found = [(count, _verb(check, trend)[count > 1]) for trend, count in counts.items() if count]
    if not total:
        return "no layer has a slope"
    if not found:
        clearly = "clearly " if _steepest(check, "unclear") else ""
        return f"no layer {clearly}{_verb(check, 'rises')[0]} or {_verb(check, 'falls')[0]}"
    (count, verb), *rest = found
    first = f"{count} of {total} {'layers' if total > 1 else 'layer'} {verb}"
    return " and ".join([first, *(f"{count} {verb}" for count, verb in rest)])


def _steepest(check: Check, trend: str) -> list[Layer]:
    layers = (layer for layer in check.fitted if layer.trend == trend)
    return sorted(layers, key=lambda layer: -abs(layer.slope or 0))


def _with_slopes(layers: Iterable[Layer]) -> str:
    return some_of((f"{layer.name} (slope {layer.slope:+.2f})" for layer in layers), _MOST_NAMED)


def _named(runs: Iterable[LoadedRun], key: str) -> str:
    entries = (run.entry for run in runs)
    names = (f"run {one.name} ({brief(one, key, [key])}, {one.status})" for one in entries)
    return some_of(names, _MOST_NAMED)
