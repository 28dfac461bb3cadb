"""The loss terms of a step that someone else wrote, each as that step's own value.

`fit` tells its callbacks only the means of the epoch so far. So the values are taken where they
pass: in `compute_loss`, in Keras' loss objects, in the `Mean` trackers of a `train_step`, and in
the gradient tapes.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import (
    changed_copy,
    is_container_of_losses,
    mask_of,
    own_added_losses,
)
from normscope.internals.tensorflow import is_under_tape, tapes_paused
from normscope.loggers.failures import Failures
from normscope.measuring.output_tracker import Output
from normscope.measuring.taps import Method, wrapped
from normscope.runs import tags
from normscope.watching.accumulator import Gate, Means, replicas
from normscope.watching.declaration import Declaration, Declared, FunctionLoss, is_batch
from normscope.watching.loss_curves import COMPUTED, NAMED, named
from normscope.watching.op_history import OpHistory
from normscope.watching.players import Players
from normscope.watching.recognition import WEIGHTED_MEAN, Comparison
from normscope.watching.sampled_batches import SampledBatches
from normscope.watching.tape_losses import TapeLosses
from normscope.watching.terms import Origin, Terms

MEASURING = "Measuring the model"  # What a warning says has failed.
_UNPENALIZED = "unpenalized"

Listener = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], None]
"""Gets the object, the arguments and the result of a call."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.step: str | None = None  # `train_step` or `test_step`, while one of them runs.
        self.passes: deque[Sequence[Output]] = deque(maxlen=32)  # The outputs of each.


class LossHooks:
    """Adds the terms to `every_step`, and the penalties to `details` while the gate is open."""

    def __init__(
        self,
        batches: SampledBatches,
        gate: Gate,
        every_step: Means,
        details: Means,
        failures: Failures,
        players: Players,
        is_in_pass: Callable[[], bool],
    ) -> None:
        self._batches, self._gate, self._failures = batches, gate, failures
        self._every_step, self._details = every_step, details
        self._terms, self._thread = Terms(batches, every_step), _ThreadState()
        new_history = partial(OpHistory, is_in_pass, failures.tolerated(MEASURING))
        self.tapes = TapeLosses(self._terms, gate, players, new_history)
        self._functions: dict[str, FunctionLoss] = {}  # By the name of a declared term.
        self._reduced: dict[str, keras.Loss] = {}  # By the name of a term without a reduction.

    @contextmanager
    def hooked_into(
        self, model: keras.Layer, around_steps: Callable[[], AbstractContextManager[None]]
    ) -> Iterator[None]:
        def around(name: str, step: Method, /, *args: Any, **kwargs: Any) -> Any:
            self._end_step()
            self._thread.step = name
            try:
                with around_steps(), self._every_step.together():
                    return step(*args, **kwargs)
            finally:
                self._thread.step = None

        guard = partial(self._failures.tolerated_around, MEASURING)
        tolerated = self._failures.tolerated(MEASURING)
        with ExitStack() as stack:
            stack.callback(self._end_step)
            for owner, name, listener in (
                (keras.Loss, "__call__", self._on_loss),
                (keras.metrics.Mean, "update_state", self._on_mean),
                (tf.GradientTape, "gradient", self.tapes.on_gradient),
            ):
                stack.enter_context(listening(owner, name, tolerated(listener)))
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
        self.tapes.note_pass(outputs)

    def declare(self, declaration: Declaration) -> None:
        if self.is_testing():
            return
        for name, value in declaration.terms.items():
            is_share = not is_batch(value)
            self._terms.add(named(name), value, times=replicas() if is_share else 1)
        if self.tapes.is_measured():
            for declared in declaration.outputs:
                self._keep_declared(declared)

    def read_step(self, traced: dict[str, float]) -> dict[str, float]:
        """The means since the last call, for `step_losses`. `traced` are those of `every_step`."""
        self._end_step()
        if traced.pop(_UNPENALIZED, 0) and self._gate.is_open:
            traced.setdefault(tags.WEIGHT_DECAY_LOSS, 0.0)
        return self.tapes.settled(traced | self._terms.read())

    def _end_step(self) -> None:
        self._thread.passes.clear()
        self._terms.end_step()
        self.tapes.end_step()

    def _keep_declared(self, declared: Declared) -> None:
        name, loss = self._terms.new_name(declared.name or "output"), declared.loss
        output = self._output_that_is(declared.outputs)[0] or Output(declared.outputs, None, ())
        tensors = declared.tensors
        if not isinstance(loss, keras.Loss):
            # An eager step may make its function anew each time.
            loss = self._functions.setdefault(name, FunctionLoss(None, "loss"))
            loss.fn, loss.target_dtype = declared.loss, tf.as_dtype(tensors["targets"].dtype)
        elif is_batch(mask := mask_of(declared.outputs)):
            tensors = tensors | {"mask": mask}
        has_loss = declared.loss is not None
        origin: Origin = "declared" if has_loss else "declared without a loss"
        self._terms.keep(name, loss, output, tensors, origin)

    def _on_total(self, model: keras.Model, own: Method, /, *args: Any, **kwargs: Any) -> Tensor:
        loss = own(*args, **kwargs)
        if is_under_tape():
            self._terms.add(COMPUTED, loss, times=replicas())  # Keras gives each a share.
        if is_under_tape() and self.tapes.is_measured():
            if own_added_losses(model) or _regularized(model):
                self._gate.if_open(lambda: self._details.add(_penalties(model)))
            else:  # A branch would cost every step more than this does.
                self._every_step.add({_UNPENALIZED: 1.0})
        return loss

    def _on_mean(self, metric: Any, args: Any, kwargs: Any, result: Any) -> None:
        if type(metric) is keras.metrics.Mean and self._thread.step == "train_step":
            self._terms.add(NAMED + metric.name, args[0] if args else kwargs["values"])

    def _on_loss(self, loss: keras.Loss, args: Any, kwargs: Any, value: Tensor) -> None:
        given = dict(zip(("y_true", "y_pred", "sample_weight"), args, strict=False)) | kwargs
        targets, predicted = given["y_true"], given["y_pred"]
        if is_container_of_losses(loss) or not isinstance(predicted, tf.Tensor):
            return
        weights, mask = given.get("sample_weight"), mask_of(predicted)
        roles = {"targets": targets, "weights": weights, "mask": mask}
        batches = {role: tensor for role, tensor in roles.items() if is_batch(tensor)}
        if self.is_testing() and is_batch(targets):
            self._batches.keep_validation_term(loss, predicted, batches)
        if not (is_under_tape() and any(self._thread.passes)):
            return
        output, has_siblings = self._output_that_is(predicted)
        name = self._terms.new_name(
            f"{output.layer}_loss" if output and has_siblings else loss.name
        )
        is_reduced = loss.reduction not in ("none", None)
        is_share = is_reduced and loss.reduction != "sum"
        self._terms.add(f"{tags.LOSSES}/{name}", value, times=replicas() if is_share else 1)
        unreduced = None
        if output and is_reduced:
            self._terms.keep(name, loss, output, batches)
        elif output and is_batch(targets):
            reduced = changed_copy(loss, {"reduction": WEIGHTED_MEAN})
            unreduced = Comparison(
                self._reduced.setdefault(name, reduced), output, batches, name=name
            )
        self.tapes.note_keras_loss(value, unreduced)
        if output and is_batch(targets) and not tf.as_dtype(targets.dtype).is_integer:
            with tapes_paused():
                is_finite = tf.math.is_finite(tf.reduce_sum(tf.cast(targets, tf.float32)))
            self._terms.add(f"{tags.NON_FINITE_TARGETS}/{name}", ~is_finite)

    def _output_that_is(self, tensor: Tensor) -> tuple[Output | None, bool]:
        """If the model gave this tensor: that output, and whether its pass gave others too."""
        for outputs in self._thread.passes:
            for output in outputs:
                if output.tensor is tensor:
                    return output, len(outputs) > 1
        return self.tapes.history.output_by_example(tensor), False


def _regularized(model: keras.Model) -> list[keras.Variable]:
    return [weight for weight in model.trainable_weights if weight.regularizer is not None]


def _penalties(model: keras.Model) -> dict[str, Tensor]:
    """As `train` logs them: the weights' always, and what layers add if they add anything."""
    terms = [tf.reduce_sum(tf.cast(term, tf.float32)) for term in model.losses]
    added = len(terms) - len(_regularized(model))  # Keras lists the weights' penalties last.
    decay = {tags.WEIGHT_DECAY_LOSS: sum(terms[added:], 0.0)}
    return decay | ({tags.AUXILIARY_LOSS: sum(terms[:added])} if terms[:added] else {})


_LISTENERS: dict[tuple[type, str], list[Listener]] = {}


@contextmanager
def listening(owner: type, name: str, listener: Listener) -> Iterator[None]:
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
