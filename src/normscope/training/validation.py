"""Validating during training, stopping early, and testing the best weights at the end."""

import logging
import math
from collections.abc import Mapping

from normscope.config.schema import TrainerConfig
from normscope.errors import UserError, suggest
from normscope.interface import Arrays
from normscope.loggers.console import Console
from normscope.loggers.run_logger import RunLogger
from normscope.runs.checkpoints import DamagedCheckpointError, checkpoint_path, read_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.progress import Progress
from normscope.runtime.arrays import read_arrays, swapped_in
from normscope.runtime.evaluator import Evaluator
from normscope.training.step import TrainStep

log = logging.getLogger(__name__)


class Validation:
    """The best weights stay in memory, so that workers need no shared disk for the test."""

    def __init__(self, evaluator: Evaluator, step: TrainStep, console: Console) -> None:
        self._trainer, self._evaluator, self._console = step.config.trainer, evaluator, console
        self._network, self._weights = step.network, step.network.weights
        self._averages = step.updater.averages if self._trainer.eval_ema else {}
        self._best_weights: Arrays | None = None

    def check_monitor(self) -> None:
        """A typo should not cost hours of training. One batch nearly always shows the tag."""
        first = self._evaluator("validation", batches=1, eagerly=True)
        if self._trainer.monitor not in first.summary.scalars:
            _monitored_value(self._trainer, self._evaluator("validation").summary.scalars)

    def load_best_weights(self, run: RunDirectory, progress: Progress) -> None:
        if progress.best_step is None:
            return
        try:
            best = read_checkpoint(checkpoint_path(run.checkpoints, progress.best_step))
        except DamagedCheckpointError as error:
            log.warning("%s It was the best; the search for the best starts again.", error)
            progress.scheduled_best_step = progress.scheduled_best_value = None
            progress.forget_closing_evaluation()
            return
        self._best_weights = best.weights(ema=bool(self._averages))

    def validate(self, logger: RunLogger, progress: Progress) -> bool:
        """Returns whether these are the best weights so far."""
        step, weights = progress.step, read_arrays(self._weights | self._averages)
        self._network.trained_steps = step
        with swapped_in(self._weights, weights if self._averages else {}):
            summary = self._evaluator("validation").summary
            logger.add(step, summary)
            logger.write_samples(step, "eval", lambda: self._evaluator.samples("validation"), step)
        value = _monitored_value(self._trainer, summary.scalars)
        is_best = _note_evaluation(self._trainer, progress, value)
        if is_best:
            self._best_weights = weights
        self._console.evaluation(step, summary.scalars, self._trainer.monitor, is_best)
        return is_best

    def test(self, logger: RunLogger, progress: Progress) -> None:
        step, tested = progress.step, progress.best_step or progress.step
        self._network.trained_steps = tested
        with swapped_in(self._weights, self.best_weights()):
            evaluation = self._evaluator("test", with_examples=True, is_final=True)
            logger.add(step, evaluation.summary)
            logger.write_samples(step, "test", lambda: self._evaluator.samples("test"), tested)
            logger.write_worst(lambda: self._evaluator.worst_samples("test", evaluation), tested)
        logger.write_predictions(evaluation.files)

    def best_weights(self) -> Arrays:
        """Without validation, the last."""
        return self._best_weights or read_arrays(self._weights | self._averages)


def _monitored_value(trainer: TrainerConfig, scalars: Mapping[str, float]) -> float:
    if trainer.monitor not in scalars:
        raise UserError(
            f"trainer.monitor is {trainer.monitor}, which evaluation does not log. "
            + suggest(trainer.monitor, scalars)
        )
    return scalars[trainer.monitor]


def _note_evaluation(trainer: TrainerConfig, progress: Progress, value: float) -> bool:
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
