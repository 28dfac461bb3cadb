"""The one loop: build, restore, step, log, evaluate, save, test."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from normscope.config.schema import Config
from normscope.data.batches import TrainingBatches
from normscope.interface import Arrays
from normscope.loggers.console import Console
from normscope.loggers.run_logger import RunLogger
from normscope.runs.checkpoints import DamagedCheckpointError, checkpoint_path, read_checkpoint
from normscope.runs.directory import RunDirectory, Status
from normscope.runs.progress import note_loss
from normscope.runtime.devices import as_tensors
from normscope.runtime.evaluator import Evaluator
from normscope.runtime.network import load_arrays, read_arrays
from normscope.signals import StopRequest, stop_requests
from normscope.training.divergence.locate import FaultLocator
from normscope.training.divergence.rewind import Rewinder
from normscope.training.early_stopping import (
    forget_closing_evaluation,
    is_out_of_patience,
    monitored_value,
    note_evaluation,
)
from normscope.training.profiling import Profiler
from normscope.training.setup import prepare
from normscope.training.step import TrainStep

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    status: Status
    signal_number: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)


class Job:
    """Trains `config` into `run`, which is None on workers other than the chief.

    `earlier` is the run to continue; for the chief that is `run` itself.
    """

    def __init__(
        self, config: Config, run: RunDirectory | None, earlier: RunDirectory | None = None
    ) -> None:
        self.config, self._run = config, run
        self._console = Console(quiet=run is None)
        self.parts = parts = prepare(config, earlier, self._console)
        self._progress = parts.progress
        self.step = TrainStep(config, parts.network, parts.objective, parts.updater, parts.devices)
        self.evaluator = Evaluator(
            config, parts.network, parts.objective, parts.data, parts.devices
        )
        self.batches = TrainingBatches(
            parts.data.splits["train"],
            seed=config.seed,
            batch_size=config.trainer.batch_size,
            replicas=parts.devices.replicas,
            local_replicas=parts.devices.local_replicas,
            first_batch_only=config.trainer.overfit_batch,
        )
        self._validates = "validation" in parts.data.splits
        self._best_weights = self._stored_best_weights(earlier)

    def run(self) -> Outcome:
        config, parts = self.config, self.parts
        if self._validates:
            self._check_monitor()
        graph = self.step.graph_def(self.batches.at(1))
        self._console.opening(config, parts.devices.describe(), parts.data, self._run)
        self._console.model_summary(parts.network.weights, parts.network.trainable, graph)
        with stop_requests() as request, RunLogger(config, self._run, self._console) as journal:
            journal.begin(self._progress, parts.data.fingerprint, parts.description, graph)
            rewinder = Rewinder(parts.updater, self._progress)
            status = self._train(journal, rewinder, request)
            if status == "diverged":
                self._explain_divergence(journal, rewinder)
            if status == "finished" and "test" in parts.data.splits:
                self._test(journal)
            journal.end(status, self._progress)
        return Outcome(status, request.signal_number, journal.metrics)

    def _train(self, journal: RunLogger, rewinder: Rewinder, request: StopRequest) -> Status:
        config, progress, total = self.config, self._progress, self.parts.total_steps
        trainer = config.trainer
        with ExitStack() as stack:
            bar = stack.enter_context(self._console.progress(progress.step, total, trainer))
            folder = self._run.tensorboard if self._run else None
            profiler = stack.enter_context(closing(Profiler(trainer.profile_steps, folder)))
            batches = self.batches.between(progress.step + 1, total, as_tensors)
            stack.enter_context(closing(batches))
            while progress.step < total and not is_out_of_patience(trainer, progress):
                step = progress.step + 1
                is_edge = step in (1, total)
                recording = is_edge or step % config.collections.every == 0
                rate = self._learning_rate(step)
                with profiler.step(step):
                    asked_to_stop = request.signal_number is not None
                    result = self.step(
                        next(batches), step, rate, recording=recording, stop=asked_to_stop
                    )
                progress.step = step
                bar.advance(step, result.loss)
                result.summary.scalars.update(note_loss(progress, result.loss, trainer.log_every))
                if step == 1:
                    journal.add_layer_order(self.step.layer_order())
                evaluates = step == total or step % trainer.eval_every == 0
                saves = step == total or result.stop or step % trainer.checkpoint_every == 0
                checks = evaluates or saves or rewinder.is_due(step)
                diverged = result.diverged or (checks and not rewinder.advance(progress))
                if recording or diverged or step % trainer.log_every == 0:
                    journal.add(step, result.summary)
                if diverged:
                    return "diverged"
                if evaluates and self._validates:
                    with bar.paused():
                        saves |= self._validate(journal) or is_out_of_patience(trainer, progress)
                journal.flush()
                if saves:
                    journal.checkpoint(rewinder.state, progress)
                if evaluates and step < total:
                    journal.diagnose()
                if result.stop:
                    return "interrupted"
        if progress.step < total:
            self._console.say(
                f"Stopped early: {trainer.monitor} did not improve in {trainer.patience} "
                "evaluations."
            )
        return "finished"

    def _learning_rate(self, step: int) -> float:
        factor = self.parts.schedule(step - 1, self.parts.total_steps)
        return self.config.optimizer.learning_rate * factor

    def _explain_divergence(self, journal: RunLogger, rewinder: Rewinder) -> None:
        parts, last = self.parts, self._progress.step
        log.error("Training is not finite at step %d. Looking for where it began.", last)
        journal.checkpoint_if_none(rewinder.state, rewinder.progress)
        with journal.forgiving("Looking for the fault"):
            scene = rewinder.first_bad_step(self.step, self.batches, self._learning_rate, last)
            journal.add_lead_up(rewinder.lead_up)
            inquest = FaultLocator(
                self.config, parts.network, parts.objective, parts.updater, parts.devices, self.step
            )
            if scene and (finding := inquest(scene)):
                journal.add_fault(finding, scene)

    def _check_monitor(self) -> None:
        """A typo should not cost hours of training. One batch nearly always shows the tag."""
        trainer = self.config.trainer
        if trainer.monitor not in self.evaluator("validation", batches=1).summary.scalars:
            monitored_value(trainer, self.evaluator("validation").summary.scalars)

    def _validate(self, journal: RunLogger) -> bool:
        """Returns whether these are the best weights so far."""
        step, trainer = self._progress.step, self.config.trainer
        weights = self._evaluation_weights()
        with self._using(weights if self._evaluates_ema else {}):
            summary = self.evaluator("validation").summary
            journal.add(step, summary)
            journal.add_samples(step, "eval", lambda: self.evaluator.samples("validation"))
        value = monitored_value(trainer, summary.scalars)
        is_best = note_evaluation(trainer, self._progress, value)
        if is_best:
            self._best_weights = weights
        self._console.evaluation(step, summary.scalars, trainer.monitor, is_best)
        return is_best

    def _test(self, journal: RunLogger) -> None:
        step = self._progress.step
        with self._using(self._best_weights or self._evaluation_weights()):
            evaluation = self.evaluator("test")
            journal.add(step, evaluation.summary)
            journal.add_samples(step, "test", lambda: self.evaluator.samples("test"))
        journal.add_files(evaluation.files)

    @property
    def _evaluates_ema(self) -> bool:
        return bool(self.parts.updater.averages) and self.config.trainer.eval_ema

    def _evaluation_weights(self) -> Arrays:
        averages = self.parts.updater.averages if self._evaluates_ema else {}
        return read_arrays(self.parts.network.weights | averages)

    @contextmanager
    def _using(self, weights: Arrays) -> Iterator[None]:
        """Swaps `weights` into the model, and the live ones back afterwards."""
        variables = {name: self.parts.network.weights[name] for name in weights}
        live = read_arrays(variables)
        load_arrays(variables, weights, "memory")
        try:
            yield
        finally:
            load_arrays(variables, live, "memory")

    def _stored_best_weights(self, earlier: RunDirectory | None) -> Arrays | None:
        """The best weights stay in memory, so that workers need no shared disk for the test."""
        progress = self._progress
        if earlier is None or progress.best_step is None:
            return None
        try:
            best = read_checkpoint(checkpoint_path(earlier.checkpoints, progress.best_step))
        except DamagedCheckpointError as error:
            log.warning("%s It was the best; the search for the best starts again.", error)
            progress.scheduled_best_step = progress.scheduled_best_value = None
            forget_closing_evaluation(progress)
            return None
        return best.weights(ema=self._evaluates_ema)
