"""The result of a watched `fit`: the scores of the weights that the model is left with.

Callbacks and optimizers may leave other weights than those that were validated last. So each score
is kept under the fingerprint of the weights that it was taken of.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras

from normscope.loggers.failures import Failures
from normscope.measuring.taps import Method
from normscope.runs import tags
from normscope.watching.loss_curves import numbers_in
from normscope.watching.resuming import fingerprint

log = logging.getLogger(__name__)


class Result(NamedTuple):
    step: int  # At which the model had these weights. The last, if it never had them in training.
    metrics: dict[str, float]


class Scores:
    def __init__(self, model: keras.Layer) -> None:
        self.model = model
        self._by_weights: dict[str, Result] = {}
        self._validated: set[str] = set()
        self._validation: tuple[Method, dict[str, Any]] | None = None

    def note_validation(self, evaluate: Method, /, *args: Any, **kwargs: Any) -> Any:
        """Stands in for `model.evaluate`. Only `fit` itself passes it a `CallbackList`."""
        if isinstance(kwargs.get("callbacks"), keras.callbacks.CallbackList):
            data = {k: kwargs.get(k) for k in ("x", "y", "sample_weight", "batch_size", "steps")}
            self._validation = evaluate, data
        return evaluate(*args, **kwargs)

    def add(self, step: int, scalars: Mapping[str, float], validated: str | None = None) -> None:
        """For the present weights, or those with the fingerprint that `fit` has `validated`."""
        weights = validated or fingerprint(self.model)
        earlier = self._by_weights.get(weights, Result(step, {}))
        metrics = earlier.metrics | scores_in(scalars)
        self._by_weights[weights] = Result(step if validated else earlier.step, metrics)
        if validated:
            self._validated.add(weights)

    def step_of(self, last_step: int) -> int:
        """Of the present weights, which a callback may have set back."""
        return self._by_weights.get(fingerprint(self.model), Result(last_step, {})).step

    def result(self, last_step: int, failures: Failures) -> Result:
        """Weights that were never validated are validated now, unless that would use data up."""
        weights = fingerprint(self.model)
        step, metrics = self._by_weights.get(weights, Result(last_step, {}))
        if self._validation is None or weights in self._validated:
            return Result(step, metrics)
        evaluate, data = self._validation
        if isinstance(data["x"], Iterator):
            log.warning(
                "The run has no validation result: fit never validated the weights that it left, "
                "and its validation data is an iterator. Pass arrays or a tf.data.Dataset."
            )
            return Result(step, metrics)
        with failures.tolerated("Validating the weights that fit left"):
            logs = evaluate(**data, verbose=0, return_dict=True)
            metrics = epoch_tags({f"val_{name}": v for name, v in logs.items()}) | metrics
        return Result(step, metrics)


def scores_in(scalars: Mapping[str, float]) -> dict[str, float]:
    return {tag: value for tag, value in scalars.items() if tag.startswith(("eval/", "test/"))}


def epoch_tags(logs: Mapping[str, Any]) -> dict[str, float]:
    """What Keras reports at the end of an epoch, by tag."""

    def tag(name: str) -> str:
        if name == "val_loss":
            return tags.VALIDATION_LOSS
        return f"{tags.EVAL}/{name[4:]}" if name.startswith("val_") else f"{tags.EPOCH}/{name}"

    return {tag(name): value for name, value in numbers_in(logs).items()}
