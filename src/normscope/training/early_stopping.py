"""Choosing the best checkpoint, and stopping early."""

import math
from collections.abc import Mapping

from normscope.config.schema import TrainerConfig
from normscope.errors import UserError, suggest
from normscope.runs.progress import Progress


def monitored_value(trainer: TrainerConfig, scalars: Mapping[str, float]) -> float:
    if trainer.monitor not in scalars:
        raise UserError(
            f"trainer.monitor is {trainer.monitor}, which evaluation does not log. "
            + suggest(trainer.monitor, scalars)
        )
    return scalars[trainer.monitor]


def note_evaluation(trainer: TrainerConfig, progress: Progress, value: float) -> bool:
    """Updates `progress` with the current step's score, and returns whether it is the best."""
    sign = 1 if trainer.monitor_mode == "max" else -1

    def gain_over(earlier: float | None) -> float:
        if not math.isfinite(value):
            return -math.inf
        return math.inf if earlier is None else sign * (value - earlier)

    # A tie goes to the later step, which has trained longer.
    is_best = gain_over(progress.best_value) >= 0
    if is_best:
        progress.best_step, progress.best_value = progress.step, value
    if progress.step % trainer.eval_every == 0:
        progress.scheduled_best_step = progress.best_step
        progress.scheduled_best_value = progress.best_value
        if gain_over(progress.patience_value) > trainer.min_delta:
            progress.patience_value, progress.stale_evaluations = value, 0
        else:
            progress.stale_evaluations += 1
    return is_best


def is_out_of_patience(trainer: TrainerConfig, progress: Progress) -> bool:
    return trainer.patience is not None and progress.stale_evaluations >= trainer.patience
