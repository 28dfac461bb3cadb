"""`normscope.watch`: a run directory and dashboards for any Keras model, however it is trained."""

import atexit
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from normscope.config.schema import WatchedConfig
from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.loggers.console import Console
from normscope.loggers.run_logger import RunLogger
from normscope.runs import provenance
from normscope.runs.directory import RunDirectory
from normscope.runs.progress import Progress
from normscope.watching.config import watched_config
from normscope.watching.history import History
from normscope.watching.hooks import StepHooks
from normscope.watching.losses import numbers_in

log = logging.getLogger(__name__)

_OPEN: dict[int, "Watcher"] = {}  # By the id of the model.


class Watcher(keras.callbacks.Callback):
    """A callback for `model.fit`, or a context manager around a loop that calls `step`.

    `directory` must be new, and is by default under outputs/. `optimizer` is for a custom loop,
    and may be several. `settings` are shown in the report and the dashboards.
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
        self._watched_model, self._directory = model, directory
        self._given = [] if optimizer is None else list(keras.tree.flatten(optimizer))
        self._config = watched_config(
            name or model.name, tags, settings or {}, every, logger, include, exclude, histograms
        )
        self._stack: ExitStack | None = None
        self._is_entered = False
        self.path: Path | None = None  # The run directory, once there is one.

    def __enter__(self) -> Self:
        self._open()
        self._is_entered = True
        self._marks = self._hooks.marks_outside_passes()
        self._marks.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_entered = False
        self._marks.__exit__(None, None, None)
        self.close(error)

    def step(self, loss: Tensor | None = None) -> None:
        """Call this after each update, outside any `tf.function`."""
        if not tf.executing_eagerly():
            raise UserError("watcher.step belongs after the compiled step, not inside it.")
        self._require_open()
        reported = {} if loss is None else {"loss": _mean_of(loss)}
        self._history.advance(1, reported, steps_left=None)

    def gradients(self, gradients: Iterable[Any], variables: Iterable[Any]) -> None:
        """For a loop that updates without a Keras optimizer. It may be inside a `tf.function`."""
        self._require_open()
        self._hooks.add_gradients(gradients, variables)

    def log(self, scalars: Mapping[str, float]) -> None:
        """Adds tags to the last step, such as `eval/losses/total` or `eval/accuracy`."""
        self._require_open()
        if "step" in scalars:
            raise UserError("watcher.log was given the tag `step`, which numbers the rows.")
        self._history.log({str(tag): float(value) for tag, value in scalars.items()})

    def close(self, error: BaseException | None = None) -> None:
        """Takes the taps out and ends the run. `fit` and `with` do this by themselves."""
        stack = self._stack
        if stack is None:
            return
        self._stack = None
        with stack:
            if error is None and not self._history.progress.step:
                log.warning("No step was seen. Pass fit callbacks=[watcher], or call watcher.step.")
            self._history.conclude(error)

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._is_entered:
            self._open()
        self._hooks.tap_optimizers(self._optimizers())  # It may have been compiled anew.
        self._history.begin_fit()
        self._retrace()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._batches, self._is_last_epoch = 0, epoch + 1 == (self.params or {}).get("epochs")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Under steps_per_execution, one call stands for several, and the last may overshoot.
        self._require_open()
        planned = (self.params or {}).get("steps")
        done = min(batch + 1, planned or batch + 1)
        steps, self._batches = max(done - self._batches, 1), done
        steps_left = planned - done if planned and self._is_last_epoch else None
        self._history.advance(steps, logs or {}, steps_left)

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._stack is not None:
            self._history.read_validation()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        tags = {"val_loss": "eval/losses/total", "loss": "epoch/loss"}
        numbers = numbers_in(logs or {})
        for name in numbers.keys() - tags.keys():
            tags[name] = f"eval/{name[4:]}" if name.startswith("val_") else f"epoch/{name}"
        self.log({tags[name]: value for name, value in numbers.items()})

    def on_train_end(self, logs: Any = None) -> None:
        if self._stack is not None:
            self._run.update_state(stopped_early=bool(self.model.stop_training))
        if not self._is_entered:
            self.close()

    def _open(self) -> None:
        model = self._watched_model
        strategy = getattr(model, "distribute_strategy", None) or tf.distribute.get_strategy()
        if (
            strategy.num_replicas_in_sync > 1
            and type(strategy) is not tf.distribute.MirroredStrategy
        ):
            raise UserError(
                "normscope.watch works on one device or under MirroredStrategy, but the model is "
                f"under {type(strategy).__name__}."
            )
        earlier = _OPEN.get(id(model))
        if earlier:  # Keras tells no callback when `fit` raises.
            earlier.close(KeyboardInterrupt())
        if self._directory and Path(self._directory).expanduser().joinpath("run.json").exists():
            raise UserError(
                f"{self._directory} already holds a run, and a run is never overwritten. Choose "
                "another directory, or join several fits in one `with normscope.watch(...)`."
            )
        config = self._described()
        folder = re.sub(r"[^\w.-]+", "_", config.name)
        default = Path("outputs", folder, f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
        with ExitStack() as stack:
            self._run = stack.enter_context(
                RunDirectory.create(
                    Path(self._directory or default),
                    config.model_dump(),
                    numbered=self._directory is None,
                    watched=True,
                    versions=provenance.versions(),
                )
            )
            self._logger = stack.enter_context(RunLogger(config, self._run, Console()))
            self._logger.begin(Progress())
            self._logger.open_dashboards()
            stack.callback(self._retrace)
            self._hooks = StepHooks(model, config.collections)
            stack.callback(self._hooks.close)
            self._hooks.tap_optimizers(self._optimizers())
            self._history = History(
                config.collections, self._run, self._logger, self._hooks, self._optimizers
            )
            self._history.begin_fit()
            _OPEN[id(model)] = self
            stack.callback(_OPEN.pop, id(model))
            atexit.register(self._close_at_exit)
            stack.callback(atexit.unregister, self._close_at_exit)
            self._stack = stack.pop_all()
        self.path, self._batches, self._is_last_epoch = self._run.path, 0, False
        self._retrace()

    def _optimizers(self) -> list[keras.Optimizer]:
        """Unless given: the compiled one, and any that a `train_step` of its own keeps."""
        owned = vars(self._watched_model).values()
        return self._given or [value for value in owned if isinstance(value, keras.Optimizer)]

    def _described(self) -> WatchedConfig:
        optimizers = self._optimizers()
        optimizer = optimizers[0].get_config() if optimizers else {}
        changes = {
            "model": {"class": type(self._watched_model).__name__},
            "optimizer": json.loads(json.dumps(optimizer, default=str)),
        }
        return self._config.model_copy(update=changes)

    def _retrace(self) -> None:
        """A step that `fit` compiled earlier has no taps, and a later one should have none."""
        for name in ("train_function", "test_function"):
            if getattr(self._watched_model, name, None) is not None:
                getattr(self._watched_model, f"make_{name}")(force=True)

    def _require_open(self) -> None:
        if self._stack is None:
            raise UserError("The watcher is not open. Put the loop in `with normscope.watch(...)`.")

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None) or SystemExit())


def _mean_of(loss: Any) -> float:
    """Under a strategy, each replica has its share of the loss."""
    if isinstance(loss, tf.distribute.DistributedValues):
        return sum(float(np.mean(share)) for share in loss.values)
    return float(np.mean(loss))


watch = Watcher
