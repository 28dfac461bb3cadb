"""`normscope.watch`: a run directory and dashboards for any Keras model, however it is trained."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.measuring.naming import named_layers
from normscope.measuring.probe_batch import needs_probe_batch
from normscope.review.results import Results, read
from normscope.watching.config import watched_config
from normscope.watching.declaration import declaration_of
from normscope.watching.destination import Destination
from normscope.watching.fit import Fit
from normscope.watching.loss_curves import named
from normscope.watching.probe_batch import given_inputs
from normscope.watching.session import Session

log = logging.getLogger(__name__)


class Watcher(keras.callbacks.Callback):
    """A callback for `model.fit`, or a context manager around a loop that calls `step`.

    Without a `model` it watches the one that `fit` trains, and so does every copy of it.
    `directory` is by default under outputs/, and may hold a run only if training resumes that run.
    `optimizer` is for a custom loop, and may be several. `settings` are shown in the report and
    the dashboards. `collections` are logged beside the usual ones: "geometry", or some of its four.
    `probe` are inputs of the model, on which to measure those in place of the first batch.

    Wrong arguments are refused before the first step. From then on, an error of the watcher's own
    costs a warning.
    """

    def __init__(
        self,
        model: keras.Layer | None = None,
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
        collections: Sequence[str] = (),
        probe: Any = None,
    ) -> None:
        super().__init__()
        if keras.backend.backend() != "tensorflow" or not isinstance(model, keras.Layer | None):
            raise UserError(
                f"normscope.watch needs a Keras model on the TensorFlow backend, but got "
                f"{type(model).__name__} on {keras.backend.backend()}. To watch whichever model "
                "is trained, call watch(directory=...)."
            )
        _require_known_strategy(model)
        self._name, self._destination = name, Destination(directory, name)
        chosen = include, exclude, histograms, collections
        self._config = watched_config(name or "model", tags, settings or {}, every, logger, *chosen)
        if probe is not None and not needs_probe_batch(self._config.collections):
            raise UserError('probe is for `changes` and `spectra`. Add collections="geometry".')
        self._probe = None if probe is None else given_inputs(probe, model)
        self._given_model = model
        self._given_optimizers = [] if optimizer is None else list(keras.tree.flatten(optimizer))
        self._session: Session | None = None  # It stays when the run ends.
        self._fit: Fit | None = None
        self._is_entered = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes the settings, but no model and no run."""
        unbound = dict.fromkeys(("_given_model", "_session", "_fit", "_model", "params"))
        return vars(self) | unbound | {"_given_optimizers": [], "_is_entered": False}

    @property
    def path(self) -> Path | None:
        """The run directory, once there is one."""
        return self._session.path if self._session else None

    @property
    def findings(self) -> list[dict[str, Any]]:
        """As `normscope.read` gives them, of the rows that are written so far."""
        results = self._results()
        return results.findings if results else []

    def _repr_html_(self) -> str | None:
        results = self._results()
        return results._repr_html_() if results else None

    def __enter__(self) -> Self:
        if self._given_model is None:
            raise UserError(
                "This watcher has no model, or is a copy, so it can only be a callback of fit. "
                "Write `with normscope.watch(model)`."
            )
        session = self._open(self._given_model, self._given_optimizers)
        try:
            session.enter(is_own_loop=bool(self._given_optimizers))
        except UserError:
            session.close()
            raise
        self._is_entered = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_entered = False
        self.close(error)

    def step(self, loss: Tensor | Mapping[str, Tensor] | None = None) -> None:
        """Call this after each update, outside any `tf.function`. Several losses go in a dict."""
        if not tf.executing_eagerly():
            raise UserError("watcher.step belongs after the compiled step, not inside it.")
        session, reported = self._opened(), {}
        with session.failures.tolerated("Reading the loss that watcher.step was given"):
            if isinstance(loss, Mapping):
                reported = {named(name): _mean_of(value) for name, value in loss.items()}
            elif loss is not None:
                reported = {"loss": _mean_of(loss)}
        session.step(reported)

    @tf.autograph.experimental.do_not_convert
    def declare(
        self,
        outputs: Tensor | Mapping[str, Tensor] | None = None,
        targets: Tensor | Mapping[str, Tensor] | None = None,
        loss: Callable[..., Tensor] | Mapping[str, Callable[..., Tensor]] | None = None,
        *,
        weights: Tensor | Mapping[str, Tensor] | None = None,
        terms: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Tells what the training step compares. It may be inside a `tf.function` or a tape.

        `loss` takes the targets and then the outputs. Several outputs go in dicts, by name.
        Each of `terms` gets a curve.
        """
        self._opened().declare(partial(declaration_of, outputs, targets, loss, weights, terms))

    @tf.autograph.experimental.do_not_convert
    def gradients(self, gradients: Iterable[Any], variables: Iterable[Any]) -> None:
        """For a loop that updates without a Keras optimizer. It may be inside a `tf.function`."""
        self._opened().add_gradients(gradients, variables)

    def log(self, scalars: Mapping[str, float]) -> None:
        """Adds tags to the last step, such as `eval/losses/total` or `eval/accuracy`."""
        session = self._opened()
        with session.failures.tolerated("watcher.log"):
            numbers = {}
            for tag, value in scalars.items():
                with session.failures.tolerated(f"Logging {tag}"):
                    if tag == "step":
                        raise UserError("That tag numbers the rows.")
                    numbers[str(tag)] = float(value)
            session.log(numbers)

    def close(self, error: BaseException | None = None) -> None:
        """Takes the taps out and ends the run. `fit` and `with` do this by themselves."""
        if self._session:
            self._session.close(error)

    def on_train_begin(self, logs: Any = None) -> None:
        session = self._opened() if self._is_entered else self._open(*self._subject())
        self._fit = Fit(session, self.model, self.params or {}, closes=not self._is_entered)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._fit:
            self._fit.begin_epoch(epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._fit:
            self._fit.end_batch(batch, logs or {})

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._session:
            self._session.read_validation()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._fit:
            self._fit.log_epoch(logs or {})

    def on_train_end(self, logs: Any = None) -> None:
        if self._fit:
            self._fit.end_unless_listed()

    def _results(self) -> Results | None:
        """Of its own run, or else of those that its copies have written to its directory."""
        folder = self.path or self._destination.trials
        return read(folder) if any(folder.rglob("run.json")) else None

    def _subject(self) -> tuple[keras.Layer, list[keras.Optimizer]]:
        """The given model, if `fit` trains it or a model around it. Wrappers train a clone."""
        given, trained = self._given_model, self.model
        if given is not None:
            parts = [] if trained is None else named_layers(trained, numbering=True).values()
            if trained is None or any(given is layer for layer in (trained, *parts)):
                return given, self._given_optimizers
            log.warning("fit trains %s and not %s, so that is watched.", trained.name, given.name)
        _require_known_strategy(trained)
        return trained, []

    def _open(self, model: keras.Layer, optimizers: list[keras.Optimizer]) -> Session:
        self.close(KeyboardInterrupt())  # Keras tells no callback when `fit` raises.
        config = self._config.model_copy(update={"name": self._name or model.name})
        self._session = Session(
            model, optimizers, config, self._destination, self.path, self._probe
        )
        return self._session

    def _opened(self) -> Session:
        """This mistake shows at the first step. After `close`, the loop goes on unwatched."""
        if self._session is None:
            raise UserError("The watcher is not open. Put the loop in `with normscope.watch(...)`.")
        return self._session


def _require_known_strategy(model: keras.Layer | None) -> None:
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
    values = np.asarray(loss)
    return float(values.mean() if values.ndim else values)


watch = Watcher
