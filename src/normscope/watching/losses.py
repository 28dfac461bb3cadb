"""The loss terms of a step that someone else wrote, each as that step's own value.

`fit` tells its callbacks only the means of the epoch so far. So the values are taken where they
pass: in `compute_loss`, in Keras' loss objects, and in the `Mean` trackers of a `train_step`.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import LossKind, Tensor
from normscope.internals.keras import is_container_of_losses, loss_arguments, mask_of
from normscope.internals.tensorflow import current_graph, is_under_tape, tapes_paused
from normscope.measuring.layer_signals import Origin
from normscope.measuring.taps import Method, wrapped
from normscope.measuring.task_probe import Head
from normscope.watching.accumulator import Accumulator, Samples, Switch, replicas

SPOILT_TARGETS = "non_finite_targets"
TRACKED, COMPUTED = "tracked:", "computed:"  # Before a tag: where its value was taken.

_KINDS: dict[str, LossKind] = {
    "mean_squared_error": "squared",
    "mean_absolute_error": "absolute",
    "huber": "absolute",
    "log_cosh": "absolute",
    "binary_crossentropy": "binary",
    "binary_focal_crossentropy": "binary",
    "categorical_crossentropy": "categorical",
    "categorical_focal_crossentropy": "categorical",
    "kl_divergence": "categorical",
    "sparse_categorical_crossentropy": "sparse",
}

Listener = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], None]
"""Gets the object, the arguments and the result of a call."""


class Sampling(Protocol):
    switch: Switch
    validation_switch: Switch
    samples: Samples
    validation_samples: Samples

    def marks_outside_passes(self) -> AbstractContextManager[Any]: ...


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.step: str | None = None  # `train_step` or `test_step`, while one of them runs.
        self.graph: Any = None
        self.names: Counter[str] = Counter()  # Of the terms so far in this step.
        self.ends: deque[tuple[Origin, int]] = deque(maxlen=32)  # With the number of its kin.


class LossTaps:
    """`heads` describes each term that compares an output of the model with targets."""

    def __init__(
        self, model: keras.Layer, sampling: Sampling, every_step: Accumulator, guarded: Accumulator
    ) -> None:
        self._model, self._sampling = model, sampling
        self._every_step, self._guarded = every_step, guarded
        self._thread, self._stack = _ThreadState(), ExitStack()
        self.heads: dict[str, tuple[Head, keras.Loss]] = {}
        self._stack.enter_context(_listening(keras.Loss, "__call__", self._on_loss))
        self._stack.enter_context(_listening(keras.metrics.Mean, "update_state", self._on_mean))
        if isinstance(model, keras.Model):
            self._stack.enter_context(wrapped(model, "compute_loss", self._around_compute_loss))
            for name in ("train_step", "test_step"):
                self._stack.enter_context(wrapped(model, name, self._around_step(name)))

    def close(self) -> None:
        self._stack.close()

    def is_testing(self) -> bool:
        return self._thread.step == "test_step"

    def note_ends(self, ends: Sequence[Origin]) -> None:
        self._thread.ends.extend((end, len(ends)) for end in ends)

    def end_step(self) -> None:
        self._thread.names.clear()
        self._thread.ends.clear()

    def _around_step(self, name: str) -> Callable[[Method, Any, Any], Any]:
        def around(step: Method, args: Any, kwargs: Any) -> Any:
            self.end_step()
            self._thread.step = name
            try:
                with self._sampling.marks_outside_passes():
                    return step(*args, **kwargs)
            finally:
                self._thread.step = None

        return around

    def _around_compute_loss(self, compute_loss: Method, args: Any, kwargs: Any) -> Tensor:
        loss = compute_loss(*args, **kwargs)
        if is_under_tape():
            self._add(
                f"{COMPUTED}losses/total", loss, times=replicas()
            )  # Keras gives each a share.
            self._sampling.switch.guard(self._add_penalties)
        return loss

    def _add_penalties(self) -> None:
        """Under the names that `train` gives them."""
        regularized = [w for w in self._model.trainable_weights if w.regularizer is not None]
        terms = [tf.reduce_sum(tf.cast(term, tf.float32)) for term in self._model.losses]
        added = len(terms) - len(regularized)  # Keras lists the weights' penalties last.
        parts = {"losses/auxiliary": terms[:added], "losses/weight_decay": terms[added:]}
        self._guarded.add_means({tag: tf.add_n(part) for tag, part in parts.items() if part})

    def _on_mean(self, metric: Any, args: Any, kwargs: Any, result: Any) -> None:
        if type(metric) is keras.metrics.Mean and self._thread.step == "train_step":
            self._add(f"{TRACKED}losses/{metric.name}", args[0] if args else kwargs["values"])

    def _on_loss(self, loss: keras.Loss, args: Any, kwargs: Any, value: Tensor) -> None:
        given = dict(zip(("y_true", "y_pred", "sample_weight"), args, strict=False)) | kwargs
        targets, outputs = given["y_true"], given["y_pred"]
        if is_container_of_losses(loss) or not isinstance(outputs, tf.Tensor):
            return
        if self.is_testing() and len(self.heads) == 1 and _is_batch(targets):
            samples, (name,) = self._sampling.validation_samples, self.heads
            self._sampling.validation_switch.guard(lambda: samples.keep(f"targets:{name}", targets))
        if not (is_under_tape() and self._thread.ends):
            return
        end, kin = next(((e, n) for e, n in self._thread.ends if e.tensor is outputs), (None, 0))
        name = self._new_name(f"{end.layer}_loss" if end and kin > 1 else loss.name)
        is_share = loss.reduction not in ("sum", "none", None)
        self._add(f"losses/{name}", value, times=replicas() if is_share else 1)
        if end is None or not outputs.shape.rank:
            return
        tensors = {
            "targets": targets,
            "outputs": outputs,
            "weights": given.get("sample_weight"),
            "mask": mask_of(outputs),
        }

        def keep() -> None:
            for role, tensor in tensors.items():
                if _is_batch(tensor):
                    self._sampling.samples.keep(f"{role}:{name}", tf.convert_to_tensor(tensor))

        self.heads[name] = _head(loss, end), loss
        self._sampling.switch.guard(keep)
        if _is_batch(targets):
            self._check_targets(name, targets)

    def _check_targets(self, name: str, targets: Any) -> None:
        with tapes_paused():
            is_finite = tf.math.is_finite(tf.reduce_sum(tf.cast(targets, tf.float32)))
        self._add(f"{SPOILT_TARGETS}/{name}", ~is_finite)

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


def _head(loss: keras.Loss, end: Origin) -> Head:
    function = getattr(loss, "fn", type(loss))
    name = getattr(function, "__name__", loss.name)
    is_from_keras = (getattr(function, "__module__", None) or "").startswith("keras.")
    has_classes_last = loss_arguments(loss).get("axis", -1) in (-1, len(end.tensor.shape) - 1)
    kind = _KINDS.get(name, "other") if is_from_keras and has_classes_last else "other"
    from_logits = bool(loss_arguments(loss).get("from_logits"))
    return Head(name, kind, from_logits, end.layer or "model", end.functions)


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


def step_losses(measured: dict[str, float], reported: dict[str, Any]) -> dict[str, float]:
    """Settles each term's value. `reported` are the step's own logs, which may be running means."""
    scalars = {tag: v for tag, v in measured.items() if not tag.startswith((TRACKED, COMPUTED))}
    scalars = {tag: v for tag, v in scalars.items() if v or not tag.startswith(SPOILT_TARGETS)}
    named = {
        tag.removeprefix(f"{TRACKED}losses/"): value
        for tag, value in measured.items()
        if tag.startswith(TRACKED)
    }
    total = named.pop("loss", measured.get(f"{COMPUTED}losses/total"))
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
        scalars["losses/total"] = total
    return scalars
