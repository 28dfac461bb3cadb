"""The two runs, or the two sets of seeds, that a user has named for a comparison of layers."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from normscope.errors import UserError, some_of
from normscope.review.filters import matching
from normscope.review.loaded_run import LoadedRun
from normscope.review.report import Report, averaged_seeds
from normscope.runs.sweep import runs_under

PLACES = ("first", "second")


class Side(NamedTuple):
    label: str
    runs: list[LoadedRun]
    left_out: list[LoadedRun]  # Seeds that did not finish, logged no layers or are repeats.


def two_sides(report: Report, filters: Sequence[str]) -> tuple[Side, Side]:
    """A filter may also be a run's name. Without any, the sides are the report's two paths."""
    typed = list(filters) or list(map(str, report.paths))
    if len(typed) != 2:
        raise UserError(
            f"A comparison needs two sides, but got {some_of(typed)}. Give two paths, or a filter "
            "for each side."
        )
    if filters:
        runs = [_runs_named(report, *pair) for pair in zip(filters, PLACES, strict=True)]
    else:
        runs = [_runs_below(report, folder) for folder in report.paths]
    paths = {run.entry.path for run in runs[0]}
    if both := [run.entry.name for run in runs[1] if run.entry.path in paths]:
        raise UserError(
            f"{typed[0]} and {typed[1]} both hold the run {some_of(both)}. Name two runs, or two "
            "sets of seeds with no run in common."
        )
    for name, own in zip(typed, runs, strict=True):
        if not any(run.layer_norms.rows for run in own):
            raise UserError(
                f"{name} has logged no norms, gradients, weights or updates of its layers."
            )
    if len(runs[0]) == len(runs[1]) == 1:
        first, second = (Side(own[0].entry.label, own, []) for own in runs)
        return first, second
    first, second = (_seeds(report, *pair) for pair in zip(typed, runs, strict=True))
    if first.label == second.label:  # Such as one setting before and after a change of the code.
        return first._replace(label=typed[0]), second._replace(label=typed[1])
    return first, second


def _runs_below(report: Report, folder: Path) -> list[LoadedRun]:
    paths = {run.path.resolve() for run in runs_under([folder])}
    return [run for run in report.runs if run.entry.path.resolve() in paths]


def _runs_named(report: Report, text: str, place: str) -> list[LoadedRun]:
    named = [run for run in report.runs if run.entry.name == text]
    return named or matching(report, text, f"The {place} side")


def _seeds(report: Report, typed: str, runs: list[LoadedRun]) -> Side:
    indices = set(report.indices(runs))
    groups = zip(report.group_labels, report.groups, strict=True)
    labels = [label for label, members in groups if indices.intersection(members)]
    if len(labels) > 1:
        raise UserError(
            f"{typed} holds {len(labels)} settings, but a side is the seeds of one. Choose one by "
            f"a filter: {some_of(map(repr, labels))}."
        )
    seeds = averaged_seeds([run for run in runs if run.layers])
    if len(seeds) < 2:
        found = some_of(f"{run.entry.name} ({run.entry.status})" for run in runs)
        raise UserError(
            f"{typed} holds {found}, but a ranking needs two different seeds or more on each "
            "side, which have finished or all still run. Name two runs to see where they part."
        )
    return Side(labels[0], seeds, [run for run in runs if not any(run is s for s in seeds)])
