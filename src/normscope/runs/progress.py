"""The loop's state outside the variables. Data order and dropout follow from the step."""

import math
from dataclasses import dataclass, field
from typing import Any

from normscope.runs import tags


@dataclass
class Progress:
    """Checkpoints store these fields by name. `migrate.progress` adds a new one to older files."""

    step: int = 0
    best_step: int | None = None
    best_value: float | None = None
    patience_value: float | None = None  # The score to beat by `trainer.min_delta`.
    stale_evaluations: int = 0
    scheduled_best_step: int | None = None  # The best without the evaluation that closes a run.
    scheduled_best_value: float | None = None
    interval_steps: int = 0  # These four describe the losses since the last logging step.
    interval_loss_sum: float = 0.0
    interval_loss_max: float = 0.0
    interval_loss_max_step: int = 0
    interval_gradient_max: float = 0.0  # The largest gradient norm since then, and its step.
    interval_gradient_max_step: int = 0
    interval_loss_max_share: float = 1.0  # The sizes of those two batches, over the usual size.
    interval_gradient_max_share: float = 1.0
    stream_position: Any = None  # Where the batches go on, unless that follows from the step.
    # Those of measuring/gradient_noise.py. The list is replaced and never changed: copies share it.
    noise_sums: list[float] = field(default_factory=list)

    def forget_closing_evaluation(self) -> None:
        """A run that goes on must not remember the extra evaluation at its old end."""
        self.best_step, self.best_value = self.scheduled_best_step, self.scheduled_best_value

    def forget_evaluations(self) -> None:
        """The search for the best weights starts again, and so does the patience."""
        self.scheduled_best_step = self.scheduled_best_value = self.patience_value = None
        self.stale_evaluations = 0
        self.forget_closing_evaluation()

    def note_loss(self, loss: float, log_every: int, share: float = 1.0) -> dict[str, float]:
        """Adds this step's loss to those since the last logged step, and returns their tags.

        A spike between two logged steps would otherwise be lost. `share` is under 1 for a short
        batch, whose loss is noisier.
        """
        if log_every == 1:
            return _if_short(tags.LOSS_MAX_SHARE, share)
        if (self.step - 1) % log_every == 0:
            self.interval_steps, self.interval_loss_sum = 0, 0.0
        if math.isfinite(loss):  # Under loss scaling, an overflow is only a skipped step.
            if not self.interval_steps or loss > self.interval_loss_max:
                self.interval_loss_max, self.interval_loss_max_step = loss, self.step
                self.interval_loss_max_share = share
            self.interval_steps += 1
            self.interval_loss_sum += loss
        if not self.interval_steps:
            return {}
        return {
            tags.LOSS_MEAN: self.interval_loss_sum / self.interval_steps,
            tags.LOSS_MAX: self.interval_loss_max,
            tags.LOSS_MAX_STEP: self.interval_loss_max_step,
            **_if_short(tags.LOSS_MAX_SHARE, self.interval_loss_max_share),
        }

    def note_gradient(
        self, norm: float | None, log_every: int, share: float = 1.0
    ) -> dict[str, float]:
        """As `note_loss`, for the norm of all gradients together."""
        if log_every == 1:
            return {} if norm is None else _if_short(tags.GRADIENT_NORM_MAX_SHARE, share)
        if (self.step - 1) % log_every == 0:
            self.interval_gradient_max_step = 0
        if norm is not None and math.isfinite(norm):
            is_first = not self.interval_gradient_max_step
            if is_first or norm > self.interval_gradient_max:
                self.interval_gradient_max, self.interval_gradient_max_step = norm, self.step
                self.interval_gradient_max_share = share
        if not self.interval_gradient_max_step:
            return {}
        return {
            tags.GRADIENT_NORM_MAX: self.interval_gradient_max,
            tags.GRADIENT_NORM_MAX_STEP: self.interval_gradient_max_step,
            **_if_short(tags.GRADIENT_NORM_MAX_SHARE, self.interval_gradient_max_share),
        }


def _if_short(tag: str, share: float) -> dict[str, float]:
    return {tag: share} if share < 1 else {}
