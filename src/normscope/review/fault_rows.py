"""Which map shows a non-finite value, and which of its rows. A finding's tag may be the loss."""

from typing import NamedTuple

import numpy as np

from normscope.review.loaded_run import LoadedRun
from normscope.runs.findings import NON_FINITE, Finding
from normscope.runs.tags import GRADIENTS, LOSSES, NORMS, UPDATES, WEIGHTS

# By phase, the collections that the value can reach, in order. A ReLU may hide it from the norms.
_COLLECTIONS = {
    "input": (NORMS, GRADIENTS, LOSSES),
    "forward": (NORMS, GRADIENTS, LOSSES),
    "loss": (LOSSES, GRADIENTS),
    "backward": (GRADIENTS, UPDATES, WEIGHTS),
    "update": (UPDATES, WEIGHTS),
}


class FaultRows(NamedTuple):
    collection: str
    names: list[str]
    is_stand_in: bool  # The fault's place has no row, so this is the first one that it reached.


def fault_rows(run: LoadedRun, finding: Finding) -> FaultRows | None:
    """None for other findings, and if no map shows the fault or its place."""
    if finding.kind != NON_FINITE:
        return None
    collections = [one for one in _COLLECTIONS.get(finding.phase or "", ()) if one in run.layers]
    for collection in collections:
        names = run.layers[collection]
        faulty = [name for name in names if _is_faulty(run, f"{collection}/{name}", finding.step)]
        if faulty:
            own = _of_the_place(finding, collection, names)
            first = faulty[-1] if finding.phase == "backward" else faulty[0]
            return FaultRows(collection, [n for n in own if n in faulty] or own or [first], not own)
    # All that was logged is finite, as when the fault is in the optimizer's state.
    for collection in collections:
        if own := _of_the_place(finding, collection, run.layers[collection]):
            return FaultRows(collection, own, False)
    return None


def _of_the_place(finding: Finding, collection: str, names: list[str]) -> list[str]:
    if finding.phase == "input":
        return []  # A key of the batch, which a layer may share its name with.
    place = finding.where.removeprefix(f"{collection}/") if collection == LOSSES else finding.where
    return [name for name in names if f"{name}/".startswith(f"{place}/")]


def _is_faulty(run: LoadedRun, tag: str, step: int) -> bool:
    """In the first row from `step` on."""
    steps, values = run.curves[tag]
    return not np.isfinite(values[steps >= step][:1]).all()
