"""`normscope.watch`: a run directory and dashboards for any Keras model, however it is trained."""

import atexit
import json
import logging
import math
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
from normscope.recording.recorder import record
from normscope.recording.summary import Summary
from normscope.recording.variables import collect_updates, collect_weights
from normscope.review.live import LiveDiagnosis
from normscope.runs import provenance
from normscope.runs.directory import RunDirectory, Status
from normscope.runs.progress import Progress
from normscope.watching.config import watched_config
from normscope.watching.measurements import Measurements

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
            name or model.name, tags, settings or {}, every, logger, include, exclude
        )
        self._stack: ExitStack | None = None
        self._is_entered = False
        self.path: Path | None = None  # The run directory, once there is one.

    def __enter__(self) -> Self:
        self._open()
        self._is_entered = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_entered = False
        self.close(error)

    def step(self, loss: Tensor | None = None) -> None:
        """Call this after each update, outside any `tf.function`."""
        if not tf.executing_eagerly():
            raise UserError("watcher.step belongs after the compiled step, not inside it.")
        self._advance(1, None if loss is None else float(np.mean(loss)))

    def gradients(self, gradients: Iterable[Any], variables: Iterable[Any]) -> None:
        """For a loop that updates without a Keras optimizer. It may be inside a `tf.function`."""
        self._require_open()
        self._measurements.add_gradients(gradients, variables)

    def log(self, scalars: Mapping[str, float]) -> None:
        """Adds tags to the last step, such as `eval/losses/total` or `eval/accuracy`."""
        self._require_open()
        if "step" in scalars:
            raise UserError("watcher.log was given the tag `step`, which numbers the rows.")
        values = {str(tag): float(value) for tag, value in scalars.items()}
        self._logger.add(self._progress.step, Summary(values, {}))

    def close(self, error: BaseException | None = None) -> None:
        """Takes the taps out and ends the run. `fit` and `with` do this by themselves."""
        stack = self._stack
        if stack is None:
            return
        self._stack = None
        status: Status = "diverged" if self._diverged else "finished"
        with stack:
            if isinstance(error, KeyboardInterrupt | SystemExit):
                status = "interrupted"
            elif error is not None:
                status = "failed"
                self._run.update_state(error=f"{type(error).__name__}: {error}")
            elif not self._progress.step:
                log.warning("No step was seen. Pass fit callbacks=[watcher], or call watcher.step.")
            self._add_last_step()
            self._logger.flush()
            self._logger.write_state(self._progress, status=status)
            self._diagnosis.conclude()
            self._logger.close(status)

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._is_entered:
            self._open()
        self._measurements.tap_optimizers(
            self._optimizers()
        )  # The model may have been compiled anew.
        self._updates_before = self._updates_so_far()
        self._retrace()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._batches = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Under steps_per_execution, one call stands for several, and the last may overshoot.
        done = min(batch + 1, (self.params or {}).get("steps") or batch + 1)
        steps, self._batches = max(done - self._batches, 1), done
        self._advance(steps, (logs or {}).get("loss"))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        tags = {"val_loss": "eval/losses/total", "loss": "epoch/loss"}
        numbers = {name: value for name, value in (logs or {}).items() if not np.ndim(value)}
        for name in numbers.keys() - tags.keys():
            tags[name] = f"eval/{name[4:]}" if name.startswith("val_") else f"epoch/{name}"
        self.log({tags[name]: value for name, value in numbers.items()})

    def on_train_end(self, logs: Any = None) -> None:
        if not self._is_entered:
            self.close()

    def _open(self) -> None:
        model = self._watched_model
        strategies = (tf.distribute.get_strategy(), getattr(model, "distribute_strategy", None))
        if any(strategy and strategy.num_replicas_in_sync > 1 for strategy in strategies):
            raise UserError("normscope.watch works on one device, but the model is on several.")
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
            self._progress = Progress()
            self._logger = stack.enter_context(RunLogger(config, self._run, Console()))
            self._logger.begin(self._progress, None, {}, None)
            self._diagnosis = LiveDiagnosis(self._run, self._logger)
            stack.callback(self._retrace)
            self._measurements = Measurements(model)
            stack.callback(self._measurements.close)
            self._measurements.tap_optimizers(self._optimizers())
            if hasattr(model, "compute_loss"):
                self._measurements.tap_loss()
            _OPEN[id(model)] = self
            stack.callback(_OPEN.pop, id(model))
            atexit.register(self._close_at_exit)
            stack.callback(atexit.unregister, self._close_at_exit)
            self._stack = stack.pop_all()
        self.path, self._diverged, self._batches = self._run.path, False, 0
        self._unlogged: dict[str, float] = {}  # The last step's scalars, if it had no row.
        self._before, self._updates_before = self._weights(), self._updates_so_far()
        self._retrace()

    def _optimizers(self) -> list[keras.Optimizer]:
        """Unless given: the compiled one, and any that a `train_step` of its own keeps."""
        owned = vars(self._watched_model).values()
        return self._given or [value for value in owned if isinstance(value, keras.Optimizer)]

    def _updates_so_far(self) -> int:
        return sum(int(optimizer.iterations) for optimizer in self._optimizers())

    def _advance(self, steps: int, loss: float | None) -> None:
        self._require_open()
        progress, every, scalars = (
            self._progress,
            self._config.collections.every,
            self._measurements.read(),
        )
        if loss is not None:
            scalars.setdefault("losses/total", float(loss))
        vital = [scalars.get(tag, 0.0) for tag in ("losses/total", "gradients/global")]
        # Under loss scaling, a step without gradients was skipped, and its overflow is routine.
        is_skipped = "gradients/global" not in scalars and bool(self._measurements.applied)
        diverges = not (self._diverged or is_skipped or all(map(math.isfinite, vital)))
        if diverges:
            self._add_last_step()
        self._logger.flush()
        last, progress.step = progress.step, progress.step + steps
        if "losses/total" in scalars and steps == 1:
            scalars |= progress.note_loss(scalars["losses/total"], every)
        self._unlogged = scalars
        if not last:
            self._note_structure(scalars)
        if not last or diverges or progress.step // every > last // every:
            self._add_last_step(steps)
            self._logger.write_state(progress)
        if diverges:
            self._diverged = True
            self._logger.flush()
            self._run.update_state(status="diverged")
        if diverges or progress.step // (10 * every) > last // (10 * every):
            self._diagnosis.update(now=diverges)
        is_next = (progress.step + steps) // every > progress.step // every
        self._before = {}
        if is_next:
            self._before, self._updates_before = self._weights(), self._updates_so_far()

    def _add_last_step(self, steps: int | None = None) -> None:
        """With `steps`, the weights are still those that this many updates have just left."""
        scalars, self._unlogged = self._unlogged, {}
        if not scalars and not steps:
            return
        if steps:
            after, applied = self._weights(), list(self._measurements.applied.values())
            if applied and self._updates_so_far() == self._updates_before:
                self._before = {}  # The step only accumulated, or was skipped.
            with record("weights", "updates") as found:
                collect_weights(after)
                collect_updates({k: v for k, v in self._before.items() if k in after}, after)
            scalars |= {f"weights/{k}": float(v) for k, v in found["weights"].items()}
            scalars |= {f"updates/{k}": float(v) / steps for k, v in found["updates"].items()}
            for index, optimizer in enumerate(applied):
                tag = f"optimizer/learning_rate_{index}" if index else "optimizer/learning_rate"
                scalars[tag] = float(optimizer.learning_rate)
        kept = {tag: value for tag, value in scalars.items() if self._keeps(tag)}
        self._logger.add(self._progress.step, Summary(kept, {}))

    def _keeps(self, tag: str) -> bool:
        owner = re.sub("^norms_(max|spread)/", "norms/", tag).replace(
            "dead_units/", "gradients/", 1
        )
        return tag.startswith(("losses", "optimizer/")) or self._config.collections.keeps(owner)

    def _note_structure(self, scalars: Mapping[str, float]) -> None:
        variables = self._measurements.taps.in_call_order(self._measurements.variables())
        activations = self._measurements.activation_order()
        self._logger.write_layer_order({"activations": activations, "variables": variables})
        if not activations:
            log.warning(
                "normscope.watch saw no layer run. Was the tf.function traced before `watch` began?"
            )
        elif "gradients/global" not in scalars and not self._measurements.applied:
            log.warning("normscope.watch saw no gradients. Pass it optimizer=...")

    def _weights(self) -> dict[str, Tensor]:
        return {name: tf.identity(w.value) for name, w in self._measurements.variables().items()}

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
        if getattr(self._watched_model, "train_function", None) is not None:
            self._watched_model.make_train_function(force=True)

    def _require_open(self) -> None:
        if self._stack is None:
            raise UserError("The watcher is not open. Put the loop in `with normscope.watch(...)`.")

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None) or SystemExit())


watch = Watcher
