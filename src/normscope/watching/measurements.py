"""Norms from inside a training step that someone else wrote.

Every step yields its losses and the norm of its gradient. All else is computed only while `switch`
is on, or when something is not finite, so a step between two logged ones costs next to nothing.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.config.schema import CollectionsConfig
from normscope.interface import Tensor, Tensors
from normscope.internals.keras import built_variables, is_shape_inference
from normscope.internals.tensorflow import current_graph, is_reachable, is_under_tape, tapes_paused
from normscope.measuring.aggregates import aggregate_recorded, dead_units, summarize
from normscope.measuring.descriptions import is_custom
from normscope.measuring.excerpts import coordinates
from normscope.measuring.naming import named_layers, named_weights
from normscope.measuring.recorder import Recorder, joint_norm, l2_norm
from normscope.measuring.summary import Summary
from normscope.measuring.taps import LayerRecorder, Method, Taps, wrapped
from normscope.measuring.task_probe import FEATURES
from normscope.runs.metrics import EXAMPLES_SEEN
from normscope.watching.accumulator import Accumulator, Samples, Switch, replicas
from normscope.watching.losses import LossTaps
from normscope.watching.passes import EveryCollection, GradientCheck, TrainingPass, named_inputs

_CHECK = "gradient_check:"


class _ThreadState(threading.local):
    """Each replica of a mirrored strategy runs in a thread of its own."""

    def __init__(self) -> None:
        self.checks: list[GradientCheck] = []
        self.is_in_pass = False


class Measurements:
    """Until `close`, each training pass and each `optimizer.apply` adds to what can be read."""

    def __init__(self, model: keras.Layer, config: CollectionsConfig) -> None:
        self._model, self._config, self._stack = model, config, ExitStack()
        self._thread = _ThreadState()
        self.switch, self.validation_switch = Switch(), Switch()
        self.samples, self.validation_samples = Samples(), Samples()
        self._every_step, self._numbers, self._aggregates = (
            Accumulator(),
            Accumulator(),
            Accumulator(),
        )
        self._tapped_optimizers: set[int] = set()
        self._weights: dict[str, keras.Variable] = {}
        self._names: dict[int, str | None] = {}  # By the id of a variable. None is not the model's.
        self.applied: dict[int, keras.Optimizer] = {}  # By id, those that a step really uses.
        self.before_update: Callable[[], None] = lambda: None  # Also called while tracing.
        self.taps = Taps(model, self._new_pass)
        self._stack.callback(self.taps.close)
        self.losses = LossTaps(model, self, self._every_step, self._numbers)
        self._stack.callback(self.losses.close)

    def close(self) -> None:
        self._stack.close()

    def tap_optimizers(self, optimizers: Sequence[keras.Optimizer]) -> None:
        """Those that are new. A loss-scale optimizer hands the true gradients to its inner one."""
        inner = {id(o): o for o in (getattr(o, "inner_optimizer", o) for o in optimizers)}
        self.applied = {key: o for key, o in self.applied.items() if key in inner}
        for key in inner.keys() - self._tapped_optimizers:
            self._tapped_optimizers.add(key)
            self._tap_optimizer(inner[key])

    def marks_outside_passes(self) -> Recorder:
        """While this is open, what a loss or the step itself marks with `collect` is logged too."""
        return _LooseMarks(self)

    def add_mark(self, collection: str, name: str, tensor: Tensor, mask: Tensor | None) -> None:
        def aggregate() -> None:
            recorder = Recorder([collection], self._keeps)
            with recorder:
                recorder.add(collection, name, tensor, mask)
            self._aggregates.add(aggregate_recorded(recorder, self._config.histograms))

        if is_under_tape() and not self._thread.is_in_pass:
            self.switch.guard(aggregate)

    def add_gradients(
        self, gradients: Iterable[Any], variables: Iterable[Any], scale: float = 1.0
    ) -> None:
        self.before_update()
        pairs = zip(gradients, variables, strict=True)
        by_name = {self._name_of(variable): gradient for gradient, variable in pairs}
        by_name.pop(None, None)
        checks = [check for check in self._thread.checks if is_reachable(check.graph)]
        self._thread.checks.clear()
        with tapes_paused():
            found = _summed_over_replicas({n: g for n, g in by_name.items() if g is not None})
            norm = joint_norm(map(_without_repeats, found.values())) / scale if found else 0.0
            # A step may apply several optimizers, whose norms the host joins.
            self._every_step.add_means({f"gradients/{next(iter(by_name), '')}": norm})

        def aggregate() -> None:
            values = {f"{_CHECK}{i}/{check.source}": check.total for i, check in enumerate(checks)}
            values |= {f"gradients/{name}": 0.0 for name in by_name.keys() - found.keys()}
            with Recorder(["gradients"], self._keeps) as recorder:
                for name, gradient in found.items():
                    values[f"gradients/{name}"] = l2_norm(gradient) / scale
                    if isinstance(gradient, tf.Tensor):
                        values |= dead_units(name, gradient)
                    if "gradients" in self._config.histograms:
                        recorder.add(
                            "gradients", name, tf.convert_to_tensor(gradient) / scale, None
                        )
            self._numbers.add_means(values)
            self._aggregates.add(aggregate_recorded(recorder, self._config.histograms))

        self.switch.guard(aggregate, also_if=~tf.math.is_finite(norm))

    def variables(self, *, afresh: bool = False) -> dict[str, keras.Variable]:
        """The trainable ones. Walking through a large model takes as long as a step of it."""
        if afresh or not self._weights:
            self._weights = named_weights(self._model, numbering=True)
            for name, weight in self._weights.items():
                self._names[id(weight)] = self._names[id(weight.value)] = name
        return {name: weight for name, weight in self._weights.items() if weight.trainable}

    def read_step(self) -> dict[str, float]:
        """What every step yields, as means since the last call."""
        self._thread.checks.clear()
        self.losses.end_step()
        means = self._every_step.means()
        norms = [means.pop(tag) for tag in list(means) if tag.startswith("gradients/")]
        if norms:
            means["gradients/global"] = float(np.linalg.norm(norms))
        return means

    def read_details(self) -> Summary:
        """What the switch, or a value that was not finite, has let through since the last call."""
        summary, numbers = summarize(self._aggregates.drain()), self._numbers.means()
        checks = {tag: numbers.pop(tag) for tag in list(numbers) if tag.startswith(_CHECK)}
        summary.scalars.update(numbers)
        source = self._source_of_fault(checks, numbers)
        if source:
            summary.scalars[f"backward_fault/{source}"] = 1.0
        return summary

    def forget_details(self) -> None:
        for store in (self._aggregates, self._numbers, self.samples):
            store.drain()

    def activation_order(self) -> list[str]:
        tags = self._aggregates.tags()
        return [tag.removeprefix("norms/") for tag in tags if tag.startswith("norms/")]

    def _source_of_fault(self, checks: dict[str, float], numbers: dict[str, float]) -> str | None:
        """The code that first turned a finite gradient into a non-finite one, if the user's did."""
        spoilt = [
            tag.removeprefix("gradients/")
            for tag, value in numbers.items()
            if tag.startswith("gradients/") and not np.isfinite(value)
        ]
        if not spoilt:
            return None
        for tag, total in checks.items():
            if not np.isfinite(total):
                return tag.partition("/")[2]
        # No edge of a custom layer saw it, so it began inside the one that holds this variable.
        path, layers = (
            self.taps.in_call_order(spoilt)[-1],
            named_layers(self._model, numbering=True),
        )
        while path:
            path = path.rpartition("/")[0]
            if is_custom(layers.get(path, self._model)):
                return path or "model"
        return None

    def _name_of(self, variable: Any) -> str | None:
        if id(variable) not in self._names:
            self.variables(afresh=True)
        return self._names.setdefault(id(variable), None)

    def _keeps(self, tag: str) -> bool:
        """The total is the step's own loss, whatever a layer may have marked as that."""
        if tag.startswith("losses/"):
            return tag != "losses/total"
        return self._config.keeps(tag)

    @contextmanager
    def _new_pass(self, layer: keras.Layer, args: Any, asks_for_training: bool) -> Iterator[None]:
        """Validation and Keras' shape inference run without a tape, and are left out."""
        is_real = not is_shape_inference(current_graph())
        is_training = is_real and (is_under_tape() or asks_for_training)
        recorder = LayerRecorder(self.taps)
        if is_training:
            recorder = TrainingPass(self.taps, self._keeps, self._thread.checks)
        self._thread.is_in_pass = True
        try:
            with recorder:
                yield
        finally:
            self._thread.is_in_pass = False
        if isinstance(recorder, TrainingPass):
            self.losses.note_ends(recorder.ends)
            self._count_examples(recorder.inputs)
            self.switch.guard(lambda: self._aggregate_pass(recorder), also_if=recorder.is_spoilt())
        elif is_real and layer is self._model and (self.losses.is_testing() or not current_graph()):
            inputs = named_inputs("", args)
            self.validation_switch.guard(lambda: _keep_inputs(self.validation_samples, inputs))

    def _count_examples(self, inputs: Tensors) -> None:
        """A step may take several passes, as a GAN's does. Their mean size counts as its batch."""
        if inputs:
            with tapes_paused():
                size = tf.shape(next(iter(inputs.values())))[0] * replicas()
                self._every_step.add_means({EXAMPLES_SEEN: size})

    def _aggregate_pass(self, recorder: TrainingPass) -> None:
        self._aggregates.add(aggregate_recorded(recorder, self._config.histograms, spreads=True))
        _keep_inputs(self.samples, recorder.inputs)

    def _tap_optimizer(self, optimizer: keras.Optimizer) -> None:
        def apply(own: Method, grads: Any, trainable_variables: Any = None) -> Any:
            self.applied[id(optimizer)] = optimizer
            grads = list(grads)
            given = None if trainable_variables is None else list(trainable_variables)
            variables = built_variables(optimizer) if given is None else given
            if len(variables) == len(grads):  # Else Keras has the message.
                self.add_gradients(grads, variables, optimizer.loss_scale_factor or 1.0)
            return own(grads, given)

        self._stack.enter_context(
            wrapped(optimizer, "apply", lambda own, args, kwargs: apply(own, *args, **kwargs))
        )


class _LooseMarks(Recorder):
    def __init__(self, measurements: Measurements) -> None:
        super().__init__([])
        self.found, self._measurements = EveryCollection(), measurements

    def add(self, collection: str, name: str, tensor: Tensor, mask: Tensor | None) -> None:
        if collection in self.found:
            self._measurements.add_mark(collection, name, tensor, mask)


def _keep_inputs(samples: Samples, inputs: Tensors) -> None:
    for name, tensor in inputs.items():
        is_sequence = tensor.shape.rank == 2 and tensor.shape[1] is None
        samples.keep(f"inputs:{name}", tensor if is_sequence else coordinates(tensor, FEATURES))


def _without_repeats(gradient: Any) -> Tensor:
    """A sparse gradient's rows, with those of one index summed. A dense copy could be huge."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    order = tf.argsort(gradient.indices)
    indices = tf.gather(gradient.indices, order)
    rows = tf.cumsum(tf.cast(indices != tf.roll(indices, 1, 0), tf.int32)) % tf.size(indices)
    return tf.math.unsorted_segment_sum(tf.gather(gradient.values, order), rows, tf.size(indices))


def _summed_over_replicas(gradients: dict[Any, Any]) -> Tensors:
    """Keras' optimizer sums them too, but only after it has clipped them."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1 or not gradients:
        return gradients
    return dict(zip(gradients, context.all_reduce("SUM", list(gradients.values())), strict=True))
