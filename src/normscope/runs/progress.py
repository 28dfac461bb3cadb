"""The losses between two logging steps, so that a spike among them is not lost."""

import math

from normscope.runs.checkpoints import Progress


def note_loss(progress: Progress, loss: float, log_every: int) -> dict[str, float]:
    """Adds the loss of `progress.step`, and returns the tags of its interval so far."""
    if log_every == 1:
        return {}
    if (progress.step - 1) % log_every == 0:
        progress.interval_steps, progress.interval_loss_sum = 0, 0.0
    if math.isfinite(loss):  # Under loss scaling, an overflow is only a skipped step.
        if not progress.interval_steps or loss > progress.interval_loss_max:
            progress.interval_loss_max, progress.interval_loss_max_step = loss, progress.step
        progress.interval_steps += 1
        progress.interval_loss_sum += loss
    if not progress.interval_steps:
        return {}
    return {
        "losses_mean/total": progress.interval_loss_sum / progress.interval_steps,
        "losses_max/total": progress.interval_loss_max,
        "losses_max_step/total": progress.interval_loss_max_step,
    }
