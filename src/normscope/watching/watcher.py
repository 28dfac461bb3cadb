"""`normscope.watch`: a run directory and dashboards for any Keras model, however it is trained."""

import atexit
import json
import logging
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from normscope.config.schema import WatchedConfig
from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.loggers.failures import Failures
from normscope.loggers.run_logger import state_after
from normscope.watching.config import checked_directory, watched_config
from normscope.watching.history import History
from normscope.watching.hooks import StepHooks
from normscope.watching.losses import MEASURING, numbers_in
from normscope.watching.writer import FULL_DISK_ADVICE, RunWriter

log = logging.getLogger(__name__)

_OPEN: dict[int, "Watcher"] = {}  # By the id of the model.


class Watcher(keras.callbacks.Callback):
    """A callback for `model.fit`, or a context manager around a loop that calls `step`.

    `directory` must be new, and is by default under outputs/. `optimizer` is for a custom loop,
    and may be several. `settings` are shown in the report and the dashboards.

    Wrong arguments are refused here. From then on, an error of the watcher's own costs a warning.
    """

    def __init__(
        self,
        model: keras.Layer,
        directory: str | os.PathLike[str] | None = None,
        *,
        optimizer: keras.Optimizer | Sequence[keras.Optimizer] | None = None,
        every: int = 25,
        logger: str = "all",
        name: str | None = None,
        tags: Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        histograms: Sequence[str] = ("norms",),
    ) -> None:
        super().__init__()
        if keras.backend.backend() != "tensorflow" or not isinstance(model, keras.Layer):
            raise UserError(
                f"normscope.watch needs a Keras model on the TensorFlow backend, but got "
                f"{type(model).__name__} on {keras.backend.backend()}."
            )
        _require_known_strategy(model)
        self._watched_model = model
        self._directory = checked_directory(directory) if directory else None
        self._given = [] if optimizer is None else list(keras.tree.flatten(optimizer))
        self._config = watched_config(
            name or model.name, tags, settings or {}, every, logger, include, exclude, histograms
        )
        self._failures = Failures(FULL_DISK_ADVICE)
        self._writer: RunWriter | None = None  # It stays when the run ends.
        self._history: History | None = None  # Only while the run is open.
        self._is_entered, self._marks = False, ExitStack()
        self._batches, self._is_last_epoch = 0, False

    @property
    def path(self) -> Path | None:
        """The run directory, once there is one."""
        return self._writer.run.path if self._writer and self._writer.run else None

    def __enter__(self) -> Self:
        self._open()
        self._is_entered = True
        if self._history:
            self._marks.enter_context(self._hooks.marks_outside_passes())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_entered = False
        with self._failures.tolerated(MEASURING):
            self._marks.close()
        self.close(error)

    def step(self, loss: Tensor | None = None) -> None:
        """Call this after each update, outside any `tf.function`."""
        if not tf.executing_eagerly():
            raise UserError("watcher.step belongs after the compiled step, not inside it.")
        self._require_opened()
        reported = {}
        with self._failures.tolerated("Reading the loss that watcher.step was given"):
            reported = {} if loss is None else {"loss": _mean_of(loss)}
        self._advance(1, reported, steps_left=None)

    @tf.autograph.experimental.do_not_convert
    def gradients(self, gradients: Iterable[Any], variables: Iterable[Any]) -> None:
        """For a loop that updates without a Keras optimizer. It may be inside a `tf.function`."""
        self._require_opened()
        if self._history:
            with self._failures.tolerated(MEASURING):
                self._hooks.add_gradients(gradients, variables)

    def log(self, scalars: Mapping[str, float]) -> None:
        """Adds tags to the last step, such as `eval/losses/total` or `eval/accuracy`."""
        self._require_opened()
        with self._failures.tolerated("watcher.log"):
            numbers = {}
            for tag, value in scalars.items():
                with self._failures.tolerated(f"Logging {tag}"):
                    if tag == "step":
                        raise UserError("That tag numbers the rows.")
                    numbers[str(tag)] = float(value)
            if self._history:
                self._history.log(numbers)

    def close(self, error: BaseException | None = None) -> None:
        """Takes the taps out and ends the run. `fit` and `with` do this by themselves."""
        history, self._history = self._history, None
        if history is None:
            return
        with self._failures.tolerated(MEASURING), self._stack:
            if error is None and not history.progress.step:
                log.warning("No step was seen. Pass fit callbacks=[watcher], or call watcher.step.")
            history.conclude(error)

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._is_entered:
            self._open()
        else:
            self._begin_fit()  # The model may have been compiled anew.

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._batches, self._is_last_epoch = 0, epoch + 1 == (self.params or {}).get("epochs")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Under steps_per_execution, one call stands for several, and the last may overshoot.
        planned = (self.params or {}).get("steps")
        done = min(batch + 1, planned or batch + 1)
        steps, self._batches = max(done - self._batches, 1), done
        steps_left = planned - done if planned and self._is_last_epoch else None
        self._advance(steps, logs or {}, steps_left)

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._history:
            self._history.read_validation()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        tags = {"val_loss": "eval/losses/total", "loss": "epoch/loss"}
        with self._failures.tolerated("Reading Keras' logs"):
            numbers = numbers_in(logs or {})
            for name in numbers.keys() - tags.keys():
                tags[name] = f"eval/{name[4:]}" if name.startswith("val_") else f"epoch/{name}"
            self.log({tags[name]: value for name, value in numbers.items()})

    def on_train_end(self, logs: Any = None) -> None:
        if self._writer:
            self._writer.update_state(stopped_early=bool(getattr(self.model, "stop_training", 0)))
        if not self._is_entered:
            self.close()

    def _advance(self, steps: int, reported: Mapping[str, Any], steps_left: int | None) -> None:
        if self._history:
            with self._failures.tolerated(MEASURING):
                self._history.advance(steps, reported, steps_left)

    def _open(self) -> None:
        earlier = _OPEN.get(id(self._watched_model))
        if earlier:  # Keras tells no callback when `fit` raises.
            earlier.close(KeyboardInterrupt())
        self._writer = writer = RunWriter(self._described(), self._directory, self._failures)
        writer.flush()
        try:
            self._hook_in(writer)
        except Exception as error:
            self._failures.note(MEASURING, error)
            writer.update_state(**state_after(error))
            writer.finish(0)
        self._begin_fit()

    def _hook_in(self, writer: RunWriter) -> None:
        model, collections = self._watched_model, self._config.collections
        with ExitStack() as stack:
            stack.callback(self._retrace)
            self._hooks = hooks = StepHooks(model, collections, self._failures)
            stack.callback(hooks.close)
            _OPEN[id(model)] = self
            stack.callback(_OPEN.pop, id(model))
            atexit.register(self._close_at_exit)
            stack.callback(atexit.unregister, self._close_at_exit)
            self._history = History(collections, writer, hooks, self._optimizers, self._failures)
            self._stack = stack.pop_all()

    def _begin_fit(self) -> None:
        if self._history:
            with self._failures.tolerated(MEASURING):
                self._retrace()
                self._hooks.tap_optimizers(self._optimizers())
                self._history.begin_fit()

    def _optimizers(self) -> list[keras.Optimizer]:
        """Unless given: the compiled one, and any that a `train_step` of its own keeps."""
        owned = vars(self._watched_model).values()
        return self._given or [value for value in owned if isinstance(value, keras.Optimizer)]

    def _described(self) -> WatchedConfig:
        changes: dict[str, Any] = {"model": {"class": type(self._watched_model).__name__}}
        with self._failures.tolerated("Describing the optimizer"):  # A schedule may have no config.
            for optimizer in self._optimizers()[:1]:
                changes["optimizer"] = json.loads(json.dumps(optimizer.get_config(), default=str))
        return self._config.model_copy(update=changes)

    def _retrace(self) -> None:
        """A step that `fit` compiled earlier has no taps, and a later one should have none."""
        for name in ("train_function", "test_function"):
            if getattr(self._watched_model, name, None) is not None:
                getattr(self._watched_model, f"make_{name}")(force=True)

    def _require_opened(self) -> None:
        """This mistake shows at the first step. After `close`, the loop goes on unwatched."""
        if self._writer is None:
            raise UserError("The watcher is not open. Put the loop in `with normscope.watch(...)`.")

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None) or SystemExit())


def _require_known_strategy(model: keras.Layer) -> None:
    strategy = getattr(model, "distribute_strategy", None) or tf.distribute.get_strategy()
    if strategy.num_replicas_in_sync > 1 and type(strategy) is not tf.distribute.MirroredStrategy:
        raise UserError(
            "normscope.watch works on one device or under MirroredStrategy, but the model is "
            f"under {type(strategy).__name__}."
        )


def _mean_of(loss: Any) -> float:
    """Under a strategy, each replica has its share of the loss."""
    if isinstance(loss, tf.distribute.DistributedValues):
        return sum(float(np.mean(share)) for share in loss.values)
    return float(np.mean(loss))


watch = Watcher
