"""The loss terms of a step that someone else wrote, each as that step's own value.

`fit` tells its callbacks only the means of the epoch so far. So the values are taken where they
pass: in `compute_loss`, in Keras' loss objects, and in the `Mean` trackers of a `train_step`.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import is_container_of_losses, mask_of
from normscope.internals.tensorflow import current_graph, is_under_tape, tapes_paused
from normscope.loggers.failures import Failures
from normscope.measuring.output_tracker import Output
from normscope.measuring.taps import Method, wrapped
from normscope.runs import tags
from normscope.watching.accumulator import Accumulator, Gate, replicas
from normscope.watching.sampled_batches import SampledBatches

MEASURING = "Measuring the model"  # What a warning says has failed.
_TRACKED = "tracked:"  # Before the name of a `Mean` tracker.
_COMPUTED = "computed:total"  # What `compute_loss` returned.

Listener = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], None]
"""Gets the object, the arguments and the result of a call."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.step: str | None = None  # `train_step` or `test_step`, while one of them runs.
        self.graph: Any = None
        self.names: Counter[str] = Counter()  # Of the terms so far in this step.
        self.passes: deque[Sequence[Output]] = deque(maxlen=32)  # The outputs of each.


class LossHooks:
    """Adds the terms to `every_step`, and the penalties to `details` while the gate is open."""

    def __init__(
        self,
        batches: SampledBatches,
        gate: Gate,
        every_step: Accumulator,
        details: Accumulator,
        failures: Failures,
    ) -> None:
        self._batches, self._gate, self._failures = batches, gate, failures
        self._every_step, self._details = every_step, details
        self._thread = _ThreadState()

    @contextmanager
    def hooked_into(
        self, model: keras.Layer, around_steps: Callable[[], AbstractContextManager[None]]
    ) -> Iterator[None]:
        def around(name: str, step: Method, /, *args: Any, **kwargs: Any) -> Any:
            self.end_step()
            self._thread.step = name
            try:
                with around_steps():
                    return step(*args, **kwargs)
            finally:
                self._thread.step = None

        guard = partial(self._failures.tolerated_around, MEASURING)
        tolerated = self._failures.tolerated(MEASURING)
        with ExitStack() as stack:
            stack.enter_context(_listening(keras.Loss, "__call__", tolerated(self._on_loss)))
            stack.enter_context(
                _listening(keras.metrics.Mean, "update_state", tolerated(self._on_mean))
            )
            if isinstance(model, keras.Model):
                on_total = guard(partial(self._on_total, model))
                stack.enter_context(wrapped(model, "compute_loss", on_total))
                for name in ("train_step", "test_step"):
                    stack.enter_context(wrapped(model, name, guard(partial(around, name))))
            yield

    def is_testing(self) -> bool:
        return self._thread.step == "test_step"

    def note_pass(self, outputs: Sequence[Output]) -> None:
        self._thread.passes.append(outputs)

    def end_step(self) -> None:
        self._thread.names.clear()
        self._thread.passes.clear()

    def _on_total(self, model: keras.Model, own: Method, /, *args: Any, **kwargs: Any) -> Tensor:
        loss = own(*args, **kwargs)
        if is_under_tape():
            self._add(_COMPUTED, loss, times=replicas())  # Keras gives each a share.
            self._gate.if_open(lambda: self._details.add_means(_penalties(model)))
        return loss

    def _on_mean(self, metric: Any, args: Any, kwargs: Any, result: Any) -> None:
        if type(metric) is keras.metrics.Mean and self._thread.step == "train_step":
            self._add(_TRACKED + metric.name, args[0] if args else kwargs["values"])

    def _on_loss(self, loss: keras.Loss, args: Any, kwargs: Any, value: Tensor) -> None:
        given = dict(zip(("y_true", "y_pred", "sample_weight"), args, strict=False)) | kwargs
        targets, predicted = given["y_true"], given["y_pred"]
        if is_container_of_losses(loss) or not isinstance(predicted, tf.Tensor):
            return
        weights, mask = given.get("sample_weight"), mask_of(predicted)
        roles = {"targets": targets, "weights": weights, "mask": mask}
        batches = {role: tensor for role, tensor in roles.items() if _is_batch(tensor)}
        if self.is_testing() and _is_batch(targets):
            self._batches.keep_validation_term(loss, predicted, batches)
        if not (is_under_tape() and any(self._thread.passes)):
            return
        output, has_siblings = self._output_that_is(predicted)
        name = self._new_name(f"{output.layer}_loss" if output and has_siblings else loss.name)
        is_share = loss.reduction not in ("sum", "none", None)
        self._add(f"{tags.LOSSES}/{name}", value, times=replicas() if is_share else 1)
        if output is None:
            return
        self._batches.keep_term(name, loss, output, batches)
        if _is_batch(targets):
            with tapes_paused():
                is_finite = tf.math.is_finite(tf.reduce_sum(tf.cast(targets, tf.float32)))
            self._add(f"{tags.NON_FINITE_TARGETS}/{name}", ~is_finite)

    def _output_that_is(self, tensor: Tensor) -> tuple[Output | None, bool]:
        """If the model gave this tensor: that output, and whether its pass gave others too."""
        for outputs in self._thread.passes:
            for output in outputs:
                if output.tensor is tensor:
                    return output, len(outputs) > 1
        return None, False

    def _new_name(self, name: str) -> str:
        if self._thread.graph is not current_graph():  # The same step may be traced again.
            self._thread.graph = current_graph()
            self._thread.names.clear()
        self._thread.names[name] += 1
        count = self._thread.names[name]
        return name if count == 1 else f"{name}_{count - 1}"

    def _add(self, tag: str, value: Any, times: int = 1) -> None:
        with tapes_paused():
            self._every_step.add_means({tag: times * tf.reduce_mean(tf.cast(value, tf.float32))})


def _penalties(model: keras.Model) -> dict[str, Tensor]:
    """As `train` logs them: the weights' always, and what layers add if they add anything."""
    regularized = [w for w in model.trainable_weights if w.regularizer is not None]
    terms = [tf.reduce_sum(tf.cast(term, tf.float32)) for term in model.losses]
    added = len(terms) - len(regularized)  # Keras lists the weights' penalties last.
    decay = {tags.WEIGHT_DECAY_LOSS: sum(terms[added:], 0.0)}
    return decay | ({tags.AUXILIARY_LOSS: sum(terms[:added])} if terms[:added] else {})


def _is_batch(value: Any) -> bool:
    """A dense array of numbers, and not a scalar."""
    dense = isinstance(value, tf.Tensor) or hasattr(value, "__array_interface__")
    return dense and bool(tf.TensorShape(value.shape).rank) and value.dtype != tf.string


_LISTENERS: dict[tuple[type, str], list[Listener]] = {}


@contextmanager
def _listening(owner: type, name: str, listener: Listener) -> Iterator[None]:
    """Tells `listener` of each call of a method, on whichever object. The call is left as it is."""
    if (owner, name) not in _LISTENERS:
        method, listeners = getattr(owner, name), _LISTENERS.setdefault((owner, name), [])

        @wraps(method)
        def told(self: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(self, *args, **kwargs)
            for each in listeners:
                each(self, args, kwargs, result)
            return result

        setattr(owner, name, told)
    _LISTENERS[owner, name].append(listener)
    try:
        yield
    finally:
        _LISTENERS[owner, name].remove(listener)
        if not _LISTENERS[owner, name]:
            del _LISTENERS[owner, name]
            setattr(owner, name, getattr(owner, name).__wrapped__)


def numbers_in(logs: Mapping[str, Any]) -> dict[str, float]:
    """Other callbacks may put anything into Keras' logs."""
    return {
        name: float(value)
        for name, value in logs.items()
        if isinstance(value, int | float)
        or (getattr(value, "shape", None) == () and np.asarray(value).dtype.kind in "biuf")
    }


def step_losses(measured: dict[str, float], reported: Mapping[str, Any]) -> dict[str, float]:
    """Settles each term's value. `reported` are the step's own logs, which may be running means."""
    scalars = {tag: v for tag, v in measured.items() if not tag.startswith((_TRACKED, _COMPUTED))}
    scalars = {t: v for t, v in scalars.items() if v or not t.startswith(tags.NON_FINITE_TARGETS)}
    named = {t.removeprefix(_TRACKED): v for t, v in measured.items() if t.startswith(_TRACKED)}
    total = named.pop("loss", measured.get(_COMPUTED))
    for name, value in numbers_in(reported).items():
        if "loss" in name and name not in named:
            if name != "loss":
                named[name] = value
            elif total is None:
                total = value
    if total is None:
        players = [value for name, value in named.items() if "loss" in name]
        total = named.get("total_loss", sum(players) if players else None)
    scalars |= {f"losses/{name}": value for name, value in named.items()}
    if total is not None:
        scalars[tags.LOSS] = total
    return scalars
