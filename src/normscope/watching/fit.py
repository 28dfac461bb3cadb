"""Following one call of `fit`, wherever the watcher stands among its callbacks.

Other callbacks save, swap and restore weights. So the watcher looks before and after all of them.
"""

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import keras

from normscope.errors import UserError
from normscope.internals.keras import arguments_of_fit, callbacks_of_running_fits, calling_callbacks
from normscope.loggers.run_logger import SCORING_EXAMPLES
from normscope.measuring.taps import Method, wrapped
from normscope.runs.directory import RunDirectory
from normscope.watching.destination import has_backup
from normscope.watching.fit_rows import FitRows
from normscope.watching.losses import MEASURING
from normscope.watching.result import Scores, epoch_tags
from normscope.watching.resuming import fingerprint
from normscope.watching.session import Session


class Fit:
    """Make it in `on_train_begin`. With `closes`, the session ends when this `fit` does."""

    def __init__(
        self, session: Session, model: keras.Model, params: Mapping[str, Any], *, closes: bool
    ) -> None:
        self._session, self._model, self._params, self._closes = session, model, params, closes
        self._list, self._scores = calling_callbacks(), Scores(model or session.model)
        self._has_begun, self._batches, self._is_last_epoch = False, 0, False
        self._validated: str | None = None  # The fingerprint, if this epoch had a validation.
        self._logged: dict[str, float] = {}  # Of this epoch's logs.
        self._rows: FitRows | None = None
        self._thread = threading.get_ident()
        session.prepare()
        session.of_fit.close()  # An earlier one may have raised an exception.
        if self._list is not None and not session.is_closed:
            self._hook_in(session.of_fit)
        if closes and self._list in callbacks_of_running_fits():
            session.is_abandoned = self._has_left_fit

    def begin_epoch(self, epoch: int) -> None:
        self._batches, self._is_last_epoch = 0, epoch + 1 == self._params.get("epochs")
        self._validated, self._logged = None, {}
        if not self._has_begun:
            self._has_begun = True
            self._begin(epoch)

    def end_batch(self, batch: int, logs: Mapping[str, Any]) -> None:
        # Under steps_per_execution, one call stands for several, and the last may overshoot.
        planned = self._params.get("steps")
        done = min(batch + 1, planned or batch + 1)
        steps, self._batches = max(done - self._batches, 1), done
        steps_left = planned - done if planned and self._is_last_epoch else None
        self._session.advance(steps, logs, steps_left)
        if self._rows:
            with self._session.failures.tolerated(SCORING_EXAMPLES):
                self._rows.note_steps(steps)

    def log_epoch(self, logs: Mapping[str, Any], validated: str | None = None) -> None:
        """What is new in them, since callbacks may add to them."""
        with self._session.failures.tolerated("Reading Keras' logs"):
            new = {tag: v for tag, v in epoch_tags(logs).items() if tag not in self._logged}
            self._logged |= new
            self._session.log(new, validated)

    def end_unless_listed(self) -> None:
        """For a loop that calls the watcher's methods itself, and not through a `CallbackList`."""
        if self._list is None:
            self._end()

    def _has_left_fit(self) -> bool:
        is_same_thread = threading.get_ident() == self._thread
        return is_same_thread and self._list not in callbacks_of_running_fits()

    def _hook_in(self, stack: ExitStack) -> None:
        stack.enter_context(wrapped(self._list, "on_test_end", self._around_test_end))
        stack.enter_context(wrapped(self._list, "on_epoch_end", self._around_epoch_end))
        stack.enter_context(wrapped(self._list, "on_train_end", self._around_train_end))
        if self._model is not None:
            stack.enter_context(wrapped(self._model, "evaluate", self._scores.note_validation))

    def _begin(self, epoch: int) -> None:
        """Only now has `BackupAndRestore` done its work. It may resume within the first epoch."""
        session, others = self._session, self._list.callbacks if self._list else []
        arrival = session.arrival(epoch)
        resumes = epoch > 0 or (has_backup(others) and arrival.optimizer_step > 0)
        guess = epoch * (self._params.get("steps") or 0)
        try:
            session.begin(arrival if resumes else None, others, guess)
        except UserError:
            session.close()
            raise
        session.scores = self._scores
        if session.history:
            with session.failures.tolerated(SCORING_EXAMPLES):
                given, step = arguments_of_fit(self._list), session.history.progress.step
                self._rows = FitRows.of(self._model, given, step)

    def _around_test_end(self, on_test_end: Method, /, *args: Any, **kwargs: Any) -> None:
        with self._session.failures.tolerated(MEASURING):
            self._validated = fingerprint(self._scores.model)
        on_test_end(*args, **kwargs)

    def _around_epoch_end(self, on_epoch_end: Method, /, epoch: int, logs: Any = None) -> None:
        self.log_epoch(logs or {}, self._validated)
        trained = self._session.save_point(epoch + 1)
        if self._validated is None and self._session.history:
            with self._session.failures.tolerated(MEASURING):  # A callback may come back to these.
                self._scores.add(self._session.history.progress.step, {})
        on_epoch_end(epoch, logs)
        is_untouched = self._session.save_point(epoch + 1) == trained
        ends = self._is_last_epoch or getattr(self._model, "stop_training", False)
        if ends and is_untouched and self._session.history:  # Before any weights are restored.
            self._session.history.add_geometry()

    def _around_train_end(self, on_train_end: Method, /, *args: Any, **kwargs: Any) -> None:
        self._session.of_fit.close()  # Now, so that several watchers unwrap in the right order.
        on_train_end(*args, **kwargs)
        self._end()

    def _end(self) -> None:
        self._session.update_state(stopped_early=bool(getattr(self._model, "stop_training", 0)))
        self._name_rows()
        if self._closes:
            self._session.close()
        else:
            self._session.save_point(None)

    def _name_rows(self) -> None:
        rows, self._rows, history = self._rows, None, self._session.history  # It holds the data.
        if rows and history and self._session.path:
            with self._session.failures.tolerated(SCORING_EXAMPLES):
                run, step = RunDirectory(self._session.path), history.progress.step
                rows.keep(
                    run, history.jumps.take(), self._scores.step_of(step), history.diverged_at
                )
