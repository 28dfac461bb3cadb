"""The page's coordinate checks. An answer has the `steps` on offer, and `checks` by choice."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from normscope.review.coordinate_check import CHECKED, checks_of, shared_steps, size_keys
from normscope.review.coordinate_summary import verdict_of
from normscope.review.loaded_run import LoadedRun
from normscope.review.report import Report

_STEPS_IN_THE_TAB, _STEPS_IN_A_FILE = 40, 10
_MOST_HELD_LAYERS = 20_000  # Over all checks and steps of a file. That is about 4 MB.


def offered_keys(report: Report) -> list[str]:
    return list(dict.fromkeys(filter(None, [report.checked_key, *size_keys(report)])))


def checks(
    runs: Sequence[LoadedRun], key: str, collection: str, step: int | None, over: list[str]
) -> dict[str, Any]:
    copies = list(map(copy.copy, runs))
    for run in copies:
        run.entry = copy.copy(run.entry)  # A report names its entries, and others read these.
    report = Report([], copies, over=over)
    steps = _some_steps(report, _STEPS_IN_THE_TAB)
    return {"steps": steps, "checks": _described(report, [key], [collection], [step])}


def held_checks(report: Report) -> dict[str, Any]:
    keys = offered_keys(report)
    if not keys:
        return {}
    early = _described(report, keys, CHECKED, [None])
    layers = sum(len(check["layers"]) for found in early.values() for check in found)
    steps = _some_steps(report, min(_STEPS_IN_A_FILE, _MOST_HELD_LAYERS // (layers or 1)))
    steps = sorted({*steps, report.checked_step or 0} - {0})
    return {"steps": steps, "checks": early | _described(report, keys, CHECKED, steps)}


def _some_steps(report: Report, most: int) -> list[int]:
    """The first, the last, and more of the early ones than of the late ones."""
    steps = np.unique(np.concatenate([shared_steps(report.runs, name) for name in CHECKED]))
    if len(steps) > most:
        steps = steps[np.unique(np.geomspace(1, len(steps), most).round().astype(int)) - 1]
    return [int(step) for step in steps]


def _described(
    report: Report, keys: Sequence[str], collections: Sequence[str], steps: Sequence[int | None]
) -> dict[str, Any]:
    """By the texts that `chosenChecks` in page/coordinates.js looks for."""
    return {
        f"{key} {collection} {step or ''}": [
            {
                "label": check.label,
                "verdict": verdict_of(check),
                "step": check.step,
                "sizes": check.sizes,
                "runs": report.indices([*check.runs, *check.left_out]),
                "layers": [layer._asdict() for layer in check.fitted],
            }
            for check in checks_of(report, key, collection, step)
        ]
        for key in keys
        for collection in collections
        for step in steps
    }
