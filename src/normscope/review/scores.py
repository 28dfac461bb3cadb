"""The score that a run is chosen by."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from normscope.diagnosis.curves import Curves
from normscope.runs.metrics import SCORED_SHARE, in_percent


class Score(NamedTuple):
    tag: str
    value: float
    higher_is_better: bool
    share: float = 1.0  # Of the validation split, that it was scored on.

    @property
    def text(self) -> str:
        part = f" (on {in_percent(self.share)} of the split)" if self.share < 1 else ""
        return f"{self.value:.4g}{part}"


def best_monitored(config: Mapping[str, Any], curves: Curves) -> Score | None:
    """The best value of `trainer.monitor`, which is that of the best checkpoint."""
    trainer = config.get("trainer") or {}
    tag, higher = str(trainer.get("monitor")), trainer.get("monitor_mode") == "max"
    values = curves[tag].values
    finite = values[np.isfinite(values)]
    if not len(finite):
        return None
    share = float(curves[f"eval/{SCORED_SHARE}"].values.min(initial=1))
    return Score(tag, float(finite.max() if higher else finite.min()), higher, share)
