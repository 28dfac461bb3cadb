"""Comparing two attempts on validation data."""

import math
from dataclasses import dataclass

import numpy as np

from normscope.diagnosis.curves import Curve
from normscope.diagnosis.outcome import Outcome
from normscope.errors import UserError
from normscope.repairing.scores import Score
from normscope.repairing.trials import Attempt
from normscope.runs import tags
from normscope.runs.task import stored_task

# Gains and losses, as shares of the error.
LEAST_GAIN = 0.1  # Ten trials on one small validation split find less than this by chance.
CLEAR_LOSS = 0.15


@dataclass
class Judge:
    """With `keeps_best`, a run counts by its best checkpoint, which is the one that is tested."""

    keeps_best: bool
    score: Score | None = None  # Known once some run has been evaluated.

    def choose_score(self, attempt: Attempt) -> None:
        if self.score or tags.VALIDATION_LOSS not in attempt.curves:
            return
        curves, task = attempt.curves, stored_task(attempt.run)
        trainer, causes = attempt.run.config()["trainer"], [f.cause for f in attempt.findings]
        self.score = Score.of(curves, task, trainer, is_loss_blamed="loss_function" in causes)
        if self.score.depends_on_the_loss and Outcome(curves, task).is_adversarial:
            raise UserError(
                "The run has only its losses to be judged by, and those of two players say nothing "
                "about its quality. Train it with a metric of your own as trainer.monitor."
            )

    def errors(self, attempt: Attempt) -> Curve:
        self.choose_score(attempt)
        return (self.score or Score(())).errors(attempt.curves)

    def error(self, attempt: Attempt, step: int | None = None) -> float:
        """At an evaluation, or by default where it stands. One that diverges has none to show."""
        steps, errors = self.errors(attempt)
        if attempt.has_diverged or attempt.failure or not len(steps):
            return math.inf
        step = attempt.step if step is None else step
        if attempt.has_ended and step >= attempt.step:
            has_patience = attempt.run.config()["trainer"]["patience"]
            if self.keeps_best or has_patience:
                step = attempt.run.state().get("best_step") or step
        return float(errors[max(np.searchsorted(steps, step, "right") - 1, 0)])

    def rival_error(self, attempt: Attempt, rival: Attempt) -> float:
        """At the step of `attempt`, or at the rival's own end if `attempt` has ended."""
        return self.error(rival, None if attempt.has_ended else attempt.step)

    def gain(self, attempt: Attempt, rival: Attempt) -> float:
        return self._share_gained(self.error(attempt), self.rival_error(attempt, rival))

    def has_higher_loss(self, attempt: Attempt, rival: Attempt) -> bool:
        """The user's own loss may ask for something that the score does not, such as a quantile."""
        if attempt.run.config()["loss"] != rival.run.config()["loss"]:
            return False
        by_loss = Judge(self.keeps_best, Score(()))
        return by_loss.gain(attempt, rival) < 0

    def _share_gained(self, error: float, rival: float) -> float:
        """The difference as a share of the larger error: from -1 to 1 for those above 0."""
        if math.isinf(error) or math.isinf(rival):
            return float(math.isinf(rival)) - float(math.isinf(error))
        score = self.score or Score(())
        if abs(rival - error) <= score.floor:
            return 0.0
        error, rival = error**score.power, rival**score.power
        return (rival - error) / max(abs(rival), abs(error))

    def value(self, error: float) -> float | None:
        return (self.score or Score(())).value(error)
