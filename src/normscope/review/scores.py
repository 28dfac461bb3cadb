"""The score that a run is chosen by."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from normscope.review.curves import Curves


class Score(NamedTuple):
    tag: str
    value: float
    higher_is_better: bool


def best_monitored(config: Mapping[str, Any], curves: Curves) -> Score | None:
    """The best value of `trainer.monitor`, which is that of the best checkpoint."""
    trainer = config.get("trainer") or {}
    tag, higher = str(trainer.get("monitor")), trainer.get("monitor_mode") == "max"
    values = curves[tag].values
    finite = values[np.isfinite(values)]
    if not len(finite):
        return None
    return Score(tag, float(finite.max() if higher else finite.min()), higher)
