"""A collection against depth, for the tab. All rows of all layers would be too much to send."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from normscope.interface import Array
from normscope.review.entries import FAILURES
from normscope.review.loaded_run import LoadedRun
from normscope.review.page_data.encoding import as_float32, as_gaps


def profiles(runs: Sequence[LoadedRun], tags: list[str], step: float | None) -> dict[str, Any]:
    """As `heldProfiles` in page/depth.js. A profile's `rows` are indices into `tags`."""
    logged = [_logged_steps(run, set(tags)) for run in runs]
    distinct = {steps.tobytes(): steps for own in logged for steps in own}
    steps = np.unique(np.concatenate([np.zeros(0, np.int64), *distinct.values()]))
    asked = _common_end(runs, logged) if step is None else step
    chosen = int(steps[steps <= asked].max(initial=steps[0])) if len(steps) else 0
    each = (run.profile(tags, chosen) for run in runs)
    found = [{"rows": rows.tolist(), "values": as_float32(values)} for rows, values in each]
    return {"steps": as_gaps(steps), "step": chosen, "profiles": found}


def _logged_steps(run: LoadedRun, tags: set[str]) -> list[Array]:
    return [block.steps for block in run.blocks if not tags.isdisjoint(block.tags)]


def _common_end(runs: Sequence[LoadedRun], logged: Sequence[list[Array]]) -> float:
    """The last step that all finished runs have reached, or else all that did not fail."""
    ends = [
        (run.entry.status, max(steps[-1] for steps in own))
        for run, own in zip(runs, logged, strict=True)
        if own and run.entry.status not in FAILURES
    ]
    finished = [end for status, end in ends if status == "finished"]
    return min(finished or [end for _, end in ends], default=np.inf)
