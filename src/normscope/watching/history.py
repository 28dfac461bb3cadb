"""Turning what is measured of each watched step into the rows and findings of a run."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from normscope.config.schema import CollectionsConfig
from normscope.internals.tensorflow import tapes_paused
from normscope.loggers.failures import Failures
from normscope.loggers.run_logger import DESCRIBING, state_after
from normscope.measuring.gradient_noise import note_noise
from normscope.measuring.spikes import JumpDetector
from normscope.measuring.summary import Summary
from normscope.runs import tags
from normscope.runs.progress import Progress
from normscope.runs.task import TaskDescription
from normscope.watching.geometry import Geometry
from normscope.watching.hooks import StepHooks
from normscope.watching.loss_curves import step_losses
from normscope.watching.losses import MEASURING
from normscope.watching.result import Result
from normscope.watching.resuming import ResumePoint
from normscope.watching.weights import WeightChanges
from normscope.watching.writer import RunWriter

log = logging.getLogger(__name__)

_EARLY_STEPS = 25  # All of these are measured: a short run may end at any of them.
_ROWS_BETWEEN_DIAGNOSES = 10
_SHORT = 0.75  # Of the usual size. A smaller batch is no fair sample for a row.


class History:
    """After each step it reads the hooks, and tells them whether to measure the next one."""

    def __init__(
        self,
        config: CollectionsConfig,
        writer: RunWriter,
        hooks: StepHooks,
        optimizers: Callable[[], list[keras.Optimizer]],
        failures: Failures,
        start: ResumePoint,
    ) -> None:
        self._config, self._writer, self._failures = config, writer, failures
        self._hooks, self._optimizers = hooks, optimizers
        self._weights = WeightChanges(hooks.measurer)
        self._geometry = Geometry(hooks, writer, failures)
        self.progress = replace(start.progress)
        self.jumps, self.diverged_at = JumpDetector(), 0  # 0 while all is finite.
        self._first_step, self._last_point = start.step, start
        self._starts_run = not writer.continues_a_run
        self._unlogged = Summary({}, {})  # Of the last step, if it had no row.
        self._updates: dict[str, float] = {}  # Of the last update, until a row has them.
        self._scores: dict[str, float] = {}  # Of the last step's sample, until a row has them.
        self._was_short = False  # Whether the last step that had a row had a short batch.
        self._most_steps = 1  # Of one call of `advance` in this fit.
        self._geometry_step = 0  # The last step whose geometry was measured.
        self._is_new_fit, self._examples, self._newest_row = True, start.examples, start.step
        self._variable_order: dict[str, None] = {}
        hooks.before_update = self._copy_new_weights

    @property
    def has_stepped(self) -> bool:
        return self.progress.step > self._first_step

    def is_set_back(self, optimizer_step: int) -> bool:
        """Whether the optimizer has been restored to an earlier step since the last one."""
        last = self._last_point
        return 0 < optimizer_step < last.optimizer_step + self.progress.step - last.step

    def skip_to(self, step: int) -> None:
        """For a run that has no step yet, of a model that has."""
        self.progress.step = self._first_step = step

    def begin_fit(self) -> None:
        """The model may have been compiled anew, and other layers may be trainable now."""
        self._is_new_fit, self._most_steps = True, 1
        self._hooks.variables(afresh=True)
        self._hooks.batches.begin_fit()
        if not self._hooks.gate.is_open:
            self._hooks.forget_details()
        self._hooks.want_noise(True)
        self._weights.forget()
        self._prepare(measured=True, compared=True)

    def advance(self, steps: int, reported: Mapping[str, Any], steps_left: int | None) -> None:
        """After `steps` steps. `steps_left` is known in the last epoch of a `fit`."""
        progress, every, hooks = self.progress, self._config.every, self._hooks
        measured: dict[str, float] = {}
        with self._failures.tolerated(MEASURING):
            measured = hooks.read_step()
        scalars = step_losses(measured, reported)
        examples = round(scalars.pop(tags.EXAMPLES_SEEN, 0) * steps)
        share = hooks.batches.share_of_usual(examples // steps)
        vital = [scalars.get(tag, 0.0) for tag in (tags.LOSS, tags.GRADIENT_NORM)]
        # Under loss scaling, a step without gradients was skipped, and its overflow is routine.
        has_gradients = tags.GRADIENT_NORM in scalars
        is_skipped = not has_gradients and bool(hooks.applied)
        diverges = not (self.diverged_at or is_skipped or all(map(math.isfinite, vital)))
        if diverges:
            self._add_last_step()
        self._writer.flush()
        is_first = not self.has_stepped
        last, progress.step = progress.step, progress.step + steps
        self._examples += examples
        if self._is_new_fit:
            with self._failures.tolerated(MEASURING):
                self._note_structure(scalars)
        if is_first:
            self._geometry.begin(self._weights.before)
        if not self._config.keeps(tags.GRADIENT_NORM):
            scalars.pop(tags.GRADIENT_NORM, None)
        if steps == 1:
            if tags.LOSS in scalars:
                scalars |= progress.note_loss(scalars[tags.LOSS], every, share)
                self.jumps.note(progress.step, scalars[tags.LOSS], scalars.get(tags.GRADIENT_NORM))
            scalars |= progress.note_gradient(scalars.get(tags.GRADIENT_NORM), every, share)
        self._unlogged = Summary(scalars, {})
        earlier_scores, self._scores = self._scores, {}
        with self._failures.tolerated(MEASURING):
            if hooks.gate.is_open or diverges:
                self._add_details()
                scalars |= earlier_scores if share < _SHORT and not diverges else self._scores
            elif is_skipped:
                hooks.forget_details()
        has_row = (
            (is_first and self._starts_run) or diverges or self._crosses(last, progress.step, every)
        )
        with self._failures.tolerated(MEASURING):
            noise = hooks.read_noise(has_gradients=has_gradients)
            if examples and hooks.logs_noise:
                size = round(examples // steps / share) * self._accumulated_steps()
                scalars |= note_noise(self._config, progress, noise, size, is_scheduled=has_row)
        if has_row or steps_left == 0:
            self.add_geometry()
        if has_row:
            self._add_last_step()
            self._scores, self._was_short = {}, share < _SHORT
        if diverges:
            self.diverged_at = progress.step
            self._writer.update_state(status="diverged")
        is_time = self._crosses(last, progress.step, _ROWS_BETWEEN_DIAGNOSES * every)
        if diverges or ((is_first or is_time) and self._writer.is_diagnosis_due()):
            self._writer.diagnose(self._describe_task, is_new=hooks.batches.probe.is_stale)
        self._most_steps = max(self._most_steps, steps)  # An epoch's last call may have fewer.
        self._prepare_next(self._most_steps, steps_left)

    def add_geometry(self) -> None:
        """To the last step, unless its row is written. The model must still have its weights."""
        if self._unlogged.scalars and self._geometry_step != self.progress.step:
            self._geometry_step = self.progress.step
            self._unlogged.scalars.update(self._geometry.measure())

    def log(self, scalars: dict[str, float]) -> None:
        if any(tag.startswith(f"{tags.EVAL}/") for tag in scalars):
            with self._failures.tolerated(DESCRIBING):
                self._hooks.batches.end_validation()
        self._add(Summary(scalars, {}))

    def read_validation(self) -> None:
        with self._failures.tolerated(DESCRIBING):
            self._hooks.batches.read_validation()

    def add_point(self, optimizer_step: int, weights: str | None, epochs: int | None) -> None:
        """Notes that a model with this fingerprint stands at the present step."""
        point = ResumePoint(
            progress=replace(self.progress),
            examples=self._examples,
            epochs=epochs,
            optimizer_step=optimizer_step,
            fingerprint=weights,
        )
        if point != self._last_point:
            self._last_point = point
            self._writer.add_point(point)

    def add_point_after_error(self, optimizer_step: int, weights: str, most_unseen: int) -> None:
        """The optimizer may have taken steps that no callback heard of, or have been set back."""
        last, progress = self._last_point, self.progress
        step = min(last.step + optimizer_step - last.optimizer_step, progress.step + most_unseen)
        if step == progress.step > last.step:
            self.add_point(optimizer_step, weights, None)
        elif step > last.step:
            per_step = (self._examples - last.examples) / max(progress.step - last.step, 1)
            point = ResumePoint(
                progress=Progress(step, noise_sums=progress.noise_sums),
                examples=last.examples + round(per_step * (step - last.step)),
                optimizer_step=optimizer_step,
                fingerprint=weights,
            )
            self._writer.add_point(point)

    def conclude(self, error: BaseException | None, result: Result | None = None) -> None:
        ending = {"status": "diverged" if self.diverged_at else "finished"}
        self._writer.update_state(**(ending if error is None else state_after(error)))
        if self.has_stepped or self._starts_run:
            self._writer.update_state(model_unseen=not self._hooks.taps.saw_a_call())
        self._add_last_step()
        self._writer.finish(self.progress.step, self._describe_task, result)

    def _prepare_next(self, steps: int, steps_left: int | None) -> None:
        now, every = self.progress.step, self._config.every

        def is_measured_within(ahead: int) -> bool:
            # The sample of the step before stands in for that of a short batch.
            ends = steps_left is not None and 0 < steps_left <= ahead + 1
            return (
                now - self._first_step < _EARLY_STEPS
                or ends
                or self._crosses(now, now + ahead + self._was_short, every)
            )

        is_last = steps_left is not None and steps_left <= steps
        self._hooks.want_noise(is_last or self._crosses(now, now + steps, every))
        accumulated = self._accumulated_steps()
        self._prepare(
            measured=is_measured_within(steps), compared=is_measured_within(max(steps, accumulated))
        )

    def _accumulated_steps(self) -> int:
        """That many steps hold exactly one update."""
        applied = self._hooks.applied.values()
        return max((o.gradient_accumulation_steps or 1 for o in applied), default=1)

    def _prepare(self, *, measured: bool, compared: bool) -> None:
        hooks = self._hooks
        hooks.set_gate(measured)
        if compared and not self._weights.has_copy:
            optimizers = [getattr(o, "inner_optimizer", o) for o in self._optimizers()]
            self._weights.remember(self.progress.step, hooks.variables(), optimizers)

    def _copy_new_weights(self) -> None:
        """A model may make its weights in its first step, whose update is the most telling."""
        if self.has_stepped or self._weights.has_copy or tf.distribute.has_strategy():
            return
        with tf.init_scope(), tapes_paused():
            weights = self._hooks.variables(afresh=True).values()
            # They have values only by the time that TensorFlow traces the step again.
            if all(weight.value.is_initialized() for weight in weights):
                self._prepare(measured=True, compared=True)

    def _add_details(self) -> None:
        hooks, (scalars, histograms) = self._hooks, self._unlogged
        applied = list(hooks.applied.values())
        changes = self._weights.measure(self.progress.step, hooks.variables(), applied)
        # Under accumulation, the step that is logged may not be one that updates.
        self._updates |= {t: v for t, v in changes.scalars.items() if t.startswith(tags.UPDATES)}
        changes.scalars.update(self._updates)
        for part in (hooks.read_details(), changes):
            scalars |= {tag: value for tag, value in part.scalars.items() if tag not in scalars}
            histograms |= part.histograms
        for index, optimizer in enumerate(applied):
            tag = f"{tags.LEARNING_RATE}_{index}" if index else tags.LEARNING_RATE
            scalars[tag] = float(tf.convert_to_tensor(optimizer.learning_rate))
        with self._failures.tolerated(DESCRIBING):
            self._scores = hooks.batches.read_training()

    def _add_last_step(self) -> None:
        if self._unlogged.scalars:
            self._add(self._unlogged)
            self._unlogged, self._updates = Summary({}, {}), {}

    def _add(self, summary: Summary) -> None:
        step = self.progress.step
        if self._examples and step > self._newest_row:  # Once a step.
            summary.scalars[tags.EXAMPLES_SEEN] = self._examples
        if summary.scalars:
            self._newest_row = step
            self._writer.add(step, summary)

    def _describe_task(self) -> TaskDescription:
        task = self._hooks.batches.describe(self._optimizers())
        task.has_players = self._hooks.players.are_several
        return task

    def _note_structure(self, scalars: Mapping[str, float]) -> None:
        self._is_new_fit, hooks = False, self._hooks
        self._variable_order |= dict.fromkeys(hooks.variables(afresh=True))
        variables = hooks.taps.in_call_order(self._variable_order)
        activations = hooks.measurer.activation_order()
        self._writer.set_layer_order({"activations": activations, "variables": variables})
        self._writer.update_state(model_unseen=not hooks.taps.saw_a_call())
        if not hooks.taps.saw_a_call():
            log.warning(
                "normscope.watch saw no layer run, and so draws no findings. Is it the model that "
                "is trained? Was the tf.function traced before `watch` began?"
            )
        elif tags.GRADIENT_NORM not in scalars and not hooks.applied:
            log.warning("normscope.watch saw no gradients. Pass it optimizer=...")

    @staticmethod
    def _crosses(first: int, last: int, interval: int) -> bool:
        return last // interval > first // interval
