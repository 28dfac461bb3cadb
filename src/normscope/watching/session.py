"""One model under watch, from putting the taps in to taking them out."""

import atexit
import json
import logging
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras

from normscope.config.schema import WatchedConfig
from normscope.internals.keras import steps_taken
from normscope.loggers.failures import Failures
from normscope.loggers.run_logger import state_after
from normscope.runs.directory import RunDirectory
from normscope.runs.progress import Progress
from normscope.watching.config import config_of_trial, continued_config
from normscope.watching.declaration import Declaration
from normscope.watching.destination import Destination, Place, has_backup, trial_among
from normscope.watching.history import History
from normscope.watching.hooks import StepHooks
from normscope.watching.losses import MEASURING
from normscope.watching.result import Scores, scores_in
from normscope.watching.resuming import Arrival, ResumePoint, fingerprint
from normscope.watching.writer import FULL_DISK_ADVICE, RunWriter

log = logging.getLogger(__name__)

_OPEN: list["Session"] = []


class Session:
    """The taps go in at once. The run starts when it is known whether training resumes.

    `last` is the run that the same watcher wrote before. `probe` is the watcher's own.
    """

    def __init__(
        self,
        model: keras.Layer,
        optimizers: list[keras.Optimizer],
        config: WatchedConfig,
        destination: Destination,
        last: Path | None,
        probe: Any,
    ) -> None:
        self.model, self._given, self._config = model, optimizers, config
        self._destination, self._last, self._probe = destination, last, probe
        self.failures, self._stack = Failures(FULL_DISK_ADVICE), ExitStack()
        self.of_fit = ExitStack()  # Closed when a `fit` ends, or else with the session.
        self.history: History | None = None  # Only while the run is open.
        self.scores: Scores | None = None  # While the newest steps are those of a `fit`.
        self._writer: RunWriter | None = None
        self._hooks: StepHooks | None = None
        self._failed: dict[str, str] = {}  # What run.json says if the taps could not go in.
        self._early: dict[str, float] = {}  # What was logged before the run started.
        self._counted: list[keras.Optimizer] = []  # Those of the newest `fit` or loop.
        self.is_closed = False
        self.is_abandoned: Callable[[], bool] = lambda: False  # Whether its `fit` has raised.
        self._close_abandoned()
        try:
            self._hook_in()
        except Exception as error:
            self.failures.note(MEASURING, error)
            self._failed = state_after(error)

    @property
    def path(self) -> Path | None:
        return self._writer.run.path if self._writer and self._writer.run else self._last

    def enter(self, *, is_own_loop: bool) -> None:
        """For `with`. A `fit` inside it tells only at its first epoch whether it resumes."""
        if self._hooks:
            self._stack.enter_context(self._hooks.marks_outside_passes())
        self.prepare()
        arrival = self.arrival(None)
        may_continue = self._destination.may_continue(arrival)
        if is_own_loop:  # It continues only a run that it is told to.
            is_told = may_continue and self._destination.directory is not None
            self.begin(arrival if is_told and arrival.optimizer_step else None)
        elif not may_continue:
            self.begin(None)

    def prepare(self) -> None:
        """Before each `fit`, since the model may have been compiled anew."""
        self._counted = [o for o in self._optimizers() if isinstance(o, keras.Optimizer)]
        if self._hooks:
            with self.failures.tolerated(MEASURING):
                self._retrace()
                self._hooks.tap_optimizers(self._optimizers())

    def arrival(self, initial_epoch: int | None) -> Arrival:
        return Arrival(self.model, self._optimizer_step(), initial_epoch)

    def begin(self, resuming: Arrival | None, others: Sequence[Any] = (), guess: int = 0) -> None:
        """Before the first step of a `fit` or a loop. Raises an error if the directory is taken.

        `others` are the callbacks of the `fit`. `guess` is its step, if it resumes with a new
        optimizer and has no run to go by.
        """
        if self.is_closed:
            return
        step = (resuming.optimizer_step or guess) if resuming else 0
        if self._writer is None:
            self._start(resuming, others, step)
        elif self.history and resuming and self.history.is_set_back(resuming.optimizer_step):
            self._end(KeyboardInterrupt())
            self._start(resuming, others, step)
        elif self.history and not self.history.progress.step:
            self.history.skip_to(step)
        if self.history:
            with self.failures.tolerated(MEASURING):
                self.history.begin_fit()
            self.history.add_point(self._optimizer_step(), None, None)

    def step(self, reported: Mapping[str, Any]) -> None:
        """Of a loop of the user's own, whose result is what they log last."""
        self.scores = None
        self.advance(1, reported, None)

    def advance(self, steps: int, reported: Mapping[str, Any], steps_left: int | None) -> None:
        if self._writer is None:
            self.begin(None)
        if self.history:
            with self.failures.tolerated(MEASURING):
                self.history.advance(steps, reported, steps_left)

    def add_gradients(self, gradients: Iterable[Any], variables: Iterable[Any]) -> None:
        if self._hooks:
            with self.failures.tolerated(MEASURING):
                self._hooks.add_gradients(gradients, variables)

    def declare(self, declaration: Callable[[], Declaration]) -> None:
        """A wrong declaration is refused in the first step. After that it costs a warning."""
        has_stepped = self.is_closed or (self.history and self.history.has_stepped)
        first = None if has_stepped else declaration()
        if self._hooks:
            with self.failures.tolerated("watcher.declare"):
                self._hooks.losses.declare(first or declaration())

    def log(self, scalars: dict[str, float], validated: str | None = None) -> None:
        """`validated` is the fingerprint of the weights, if `fit` has scored them."""
        if self.history is None:
            self._early |= scalars
            return
        self.history.log(scalars)
        if self.scores and (validated or scores_in(scalars)):
            self.scores.add(self.history.progress.step, scalars, validated)

    def read_validation(self) -> None:
        if self.history:
            self.history.read_validation()

    def save_point(self, epochs: int | None) -> str | None:
        """Writes the rows so far, and the weights' fingerprint, which it also returns."""
        weights = None
        if self.history and self.history.has_stepped and self._writer:
            with self.failures.tolerated(MEASURING):
                weights = fingerprint(self.model)
                self.history.add_point(self._optimizer_step(), weights, epochs)
            self._writer.flush()
        return weights

    def update_state(self, **changes: Any) -> None:
        if self._writer:
            self._writer.update_state(**changes)

    def close(self, error: BaseException | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        try:
            with self.failures.tolerated(MEASURING), self._stack, self.of_fit:
                self._end(error)
        finally:
            self._hooks = self.scores = None  # They hold on to data.

    def _start(self, resuming: Arrival | None, others: Sequence[Any], step: int) -> None:
        config, trial = self._described(), trial_among(others)
        if trial:
            place = self._destination.place_of_trial(trial)
            config = config_of_trial(config, trial, place.folder)
        else:
            place = self._destination.place(
                config.name, resuming, self.path, has_backup=has_backup(others)
            )
        if place.point:
            config = continued_config(config, RunDirectory(place.folder))
        self._open_run(config, place, place.point or ResumePoint(progress=Progress(step)))

    def _open_run(self, config: WatchedConfig, place: Place, start: ResumePoint) -> None:
        self._writer = writer = RunWriter(config, place, self.model, self.failures)
        writer.flush()
        if self._hooks is None:
            writer.update_state(**self._failed)
            writer.finish(start.step)
            return
        atexit.unregister(self._close_at_exit)  # Anew, so that it comes before W&B's own.
        atexit.register(self._close_at_exit)
        self.history = History(
            config.collections, writer, self._hooks, self._optimizers, self.failures, start
        )
        early, self._early = self._early, {}
        self.history.log(early)

    def _end(self, error: BaseException | None) -> None:
        history, result = self.history, None
        if history is None:
            return
        if error is None and not history.has_stepped:
            log.warning("No step was seen. Pass fit callbacks=[watcher], or call watcher.step.")
        if error is None and self.scores is None:  # After a `fit`, the weights may be others.
            history.add_geometry()
        with self.failures.tolerated(MEASURING):
            if error is not None:
                unseen = getattr(self.model, "steps_per_execution", 1)
                weights = fingerprint(self.model)
                history.add_point_after_error(self._optimizer_step(), weights, unseen)
            elif history.has_stepped:
                history.add_point(self._optimizer_step(), fingerprint(self.model), None)
        self.history = None
        try:
            if error is None and self.scores:
                result = self.scores.result(history.progress.step, self.failures)
        finally:
            history.conclude(error, result)

    def _close_abandoned(self) -> None:
        """The watcher of a `fit` that raised an exception still holds its model and its run."""
        for earlier in _OPEN[::-1]:
            if earlier.model is self.model or earlier.is_abandoned():
                earlier.close(KeyboardInterrupt())

    def _hook_in(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._retrace)
            hooks = StepHooks(self.model, self._config.collections, self.failures)
            stack.callback(hooks.close)
            if hooks.first_calls and self._probe is not None:
                hooks.first_calls.replace_with(self.model, self._probe)
            _OPEN.append(self)
            stack.callback(_OPEN.remove, self)
            stack.callback(atexit.unregister, self._close_at_exit)
            self._hooks, self._stack = hooks, stack.pop_all()

    def _optimizers(self) -> list[keras.Optimizer]:
        """Unless given: the compiled one, and any that a `train_step` of its own keeps."""
        owned = vars(self.model).values()
        return self._given or [value for value in owned if isinstance(value, keras.Optimizer)]

    def _optimizer_step(self) -> int:
        inner = (getattr(o, "inner_optimizer", o) for o in self._counted)
        return max((int(steps_taken(optimizer).numpy()) for optimizer in inner), default=0)

    def _described(self) -> WatchedConfig:
        changes: dict[str, Any] = {"model": {"class": type(self.model).__name__}}
        with self.failures.tolerated("Describing the optimizer"):  # A schedule may have no config.
            for optimizer in self._optimizers()[:1]:
                changes["optimizer"] = json.loads(json.dumps(optimizer.get_config(), default=str))
        return self._config.model_copy(update=changes)

    def _retrace(self) -> None:
        """A step that `fit` compiled earlier has no taps, and a later one should have none."""
        for name in ("train_function", "test_function"):
            if getattr(self.model, name, None) is not None:
                getattr(self.model, f"make_{name}")(force=True)

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None) or SystemExit())
