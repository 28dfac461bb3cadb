"""Whether the run to repair can serve as the control of its trials."""

import numpy as np

from normscope.diagnosis.curves import Curves
from normscope.runs import tags
from normscope.runs.directory import RunDirectory

_OF_THE_FIRST_STEP = (tags.LOSS, tags.LEARNING_RATE)
_ROUNDING = 1e-3


def is_whole(run: RunDirectory) -> bool:
    """Whether it went from its first step to its end under its own settings."""
    state = run.state()
    return state["status"] in ("finished", "diverged") and not state.get("parent", {}).get("step")


def begin_alike(run: RunDirectory, again: RunDirectory) -> bool:
    """They do not if the code or the data has been edited, or a resume has changed the rate."""
    if run.state().get("fingerprint") not in (None, again.state().get("fingerprint")):
        return False
    ours, theirs = (Curves(each.metrics_path).until(1) for each in (run, again))
    values = [[curves[tag].first for tag in _OF_THE_FIRST_STEP] for curves in (ours, theirs)]
    return bool(np.allclose(values[0], values[1], _ROUNDING, 0, equal_nan=True))
