"""Settling the curves under `losses/`, among what a step reports and what was seen of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from normscope.runs import tags

# Before the name of a value that is not yet a curve.
NAMED = "named:"  # By the user: in a `Mean` tracker, to `declare` or to `step`.
INFERRED = "inferred:"  # From what a tape differentiates. These stand in where the user names none.
COMPUTED = "computed:total"  # What `compute_loss` returned.


def named(name: object) -> str:
    return NAMED + ("loss" if name == "total" else str(name))


def numbers_in(logs: Mapping[str, Any]) -> dict[str, float]:
    """Other callbacks may put anything into Keras' logs."""
    return {
        name: float(value)
        for name, value in logs.items()
        if isinstance(value, int | float)
        or (getattr(value, "shape", None) == () and np.asarray(value).dtype.kind in "biuf")
    }


def step_losses(measured: dict[str, float], reported: Mapping[str, Any]) -> dict[str, float]:
    """Settles each term's value. `reported` are the step's own logs, which may be running means."""
    logs = numbers_in(reported)
    terms, inferred, scalars = {}, {}, {}
    for tag, value in measured.items():
        if tag.startswith(NAMED):
            terms[tag.removeprefix(NAMED)] = value
        elif tag.startswith(INFERRED):
            inferred[tag.removeprefix(INFERRED)] = value
        elif tag != COMPUTED and (value or not tag.startswith(tags.NON_FINITE_TARGETS)):
            scalars[tag] = value
    for name, value in logs.items():
        if name.startswith(NAMED):
            terms[name.removeprefix(NAMED)] = value
        elif "loss" in name and name != "loss":
            terms.setdefault(name, value)
    total = terms.pop("loss", measured.get(COMPUTED, logs.get("loss")))
    differentiated = inferred.pop("total", None)
    if total is None:
        players = [value for name, value in terms.items() if "loss" in name]
        total = terms.get("total_loss", sum(players) if players else differentiated)
    if total is None and terms:
        total = sum(terms.values())
    if COMPUTED in measured:  # The penalties are then known exactly.
        inferred.pop("auxiliary", None)
    if not terms.keys() - {"total_loss"}:
        terms |= inferred
    scalars |= {f"{tags.LOSSES}/{name}": value for name, value in terms.items()}
    if total is not None:
        scalars[tags.LOSS] = total
    return scalars
