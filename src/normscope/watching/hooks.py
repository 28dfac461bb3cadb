"""Hooking the measuring core into a training step that someone else wrote.

Every step yields its losses and the norm of its gradient. All else is computed only while the gate
is open, or when something is not finite, so a step between two logged ones costs next to nothing.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from normscope.config.schema import CollectionsConfig
from normscope.interface import Tensor, Tensors
from normscope.internals.keras import built_variables, is_shape_inference
from normscope.internals.tensorflow import current_graph, is_reachable, is_under_tape, tapes_paused
from normscope.loggers.failures import Failures
from normscope.measuring import faults, gradient_noise
from normscope.measuring.aggregates import aggregate_recorded, summarize
from normscope.measuring.faults import Edge, FiniteChecks, Reading
from normscope.measuring.gradient_noise import Measurement
from normscope.measuring.measurer import VARIABLE_COLLECTIONS, Measurer
from normscope.measuring.naming import named_layers, named_weights
from normscope.measuring.output_tracker import OutputTracker
from normscope.measuring.probe_batch import needs_probe_batch
from normscope.measuring.recorder import Recorder, l2_norm, marks_sent_to
from normscope.measuring.softmax import as_finite_as
from normscope.measuring.summary import Summary
from normscope.measuring.taps import Method, Taps, is_custom, is_float, wrapped
from normscope.measuring.together import is_small
from normscope.measuring.variables import joint_norm, without_repeats
from normscope.runs import tags
from normscope.watching.accumulator import Accumulator, Gate, Means, replicas
from normscope.watching.batch_noise import BatchNoise
from normscope.watching.losses import MEASURING, LossHooks, listening
from normscope.watching.players import Players
from normscope.watching.probe_batch import FirstCalls
from normscope.watching.sampled_batches import SampledBatches

_HIDDEN = "hidden:"  # Before a tag that the filters leave out, but that locating a fault needs.
_FEW_GRADIENTS = 8
_FAULTY_PASS = "faulty pass"


class _EveryCollection:
    """Under `watch`, no config lists the collections that the user's code marks."""

    def __contains__(self, collection: object) -> bool:
        return collection not in ("end_points", *VARIABLE_COLLECTIONS)


class _ThreadState(threading.local):
    """Each replica of a mirrored strategy runs in a thread of its own."""

    def __init__(self) -> None:
        # In the order of the backward pass: an edge, its gradient's sum, and that sum's graph.
        self.gradient_sums: list[tuple[Edge, Tensor, Any]] = []


class StepHooks:
    """Until `close`, each training pass and each `optimizer.apply` adds to what can be read.

    A hook that fails leaves the user's step as it would be without it.
    """

    marks_norms = takes_batch = False  # So every layer is measured, and the model's two ends.

    def __init__(self, model: keras.Layer, config: CollectionsConfig, failures: Failures) -> None:
        self._model, self._config, self._failures = model, config, failures
        self._guard = partial(failures.tolerated_around, MEASURING)
        self._thread = _ThreadState()
        self.gate = Gate()
        self.batches = SampledBatches(model, self.gate)
        self.measurer = Measurer(config, self, signals=True)
        self.measurer.marked = _EveryCollection()
        self._every_step, self._details = Means(), Means()
        self._aggregates = Accumulator()
        self._may_hold_details = True  # Whether any may have got past the gate while it was shut.
        self._edges: dict[str, Edge] = {}  # By the key of its gradient's sum in `_details`.
        self._tapped_optimizers: set[int] = set()
        self._weights: dict[str, keras.Variable] = {}
        self._names: dict[int, str | None] = {}  # By the id of a variable. None is not the model's.
        self.applied: dict[int, keras.Optimizer] = {}  # By id, those that a step really uses.
        self.before_update: Callable[[], None] = lambda: None  # Also called while tracing.
        self.first_calls = FirstCalls() if needs_probe_batch(config) else None
        self.players = Players(self._name_of)
        self.losses = LossHooks(
            self.batches,
            self.gate,
            self._every_step,
            self._details,
            failures,
            self.players,
            self._is_in_pass,
        )
        self._noise: BatchNoise | None = None
        with ExitStack() as stack:
            if gradient_noise.is_logged(config):
                self._noise = BatchNoise(model, failures, self._name_of)
                on_tape = failures.tolerated(MEASURING)(self._noise.note_tape)
                stack.enter_context(listening(tf.GradientTape, "__init__", on_tape))
            self.taps = stack.enter_context(closing(Taps(model, self._new_pass, self._guard)))
            stack.enter_context(self.losses.hooked_into(model, self.marks_outside_passes))
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def tap_optimizers(self, optimizers: Sequence[keras.Optimizer]) -> None:
        """Those that are new. A loss-scale optimizer hands the true gradients to its inner one."""
        self.losses.tapes.is_scaled = any(map(_scales_the_loss, optimizers))
        if self._noise:
            self._noise.optimizers = optimizers
        inner = {id(o): o for o in (getattr(o, "inner_optimizer", o) for o in optimizers)}
        self.applied = {key: o for key, o in self.applied.items() if key in inner}
        for key in inner.keys() - self._tapped_optimizers:
            self._tapped_optimizers.add(key)
            apply = self._guard(partial(self._apply, inner[key]))
            self._stack.enter_context(wrapped(inner[key], "apply", apply))

    def marks_outside_passes(self) -> AbstractContextManager[None]:
        """While this is open, what a loss or the step itself marks with `collect` is logged too."""

        def add(collection: str, name: str, tensor: Tensor, mask: Tensor | None) -> None:
            def measure() -> None:
                recorder = Recorder(self.measurer.keeps)
                recorder.add(collection, name, tensor, mask)
                self._aggregates.add(aggregate_recorded(recorder, self._config.histograms))

            if is_under_tape() and not self.taps.is_observed():
                self.gate.if_open(measure)

        return marks_sent_to(self._failures.tolerated(MEASURING)(add), self.measurer.marked)

    def add_gradients(
        self, gradients: Iterable[Any], variables: Iterable[Any], scale: float = 1.0
    ) -> None:
        self.before_update()
        pairs = zip(gradients, variables, strict=True)
        by_name = {name: g for g, variable in pairs if (name := self._name_of(variable))}
        edge_sums = self._take_edge_sums()
        with tapes_paused():
            own = {name: g for name, g in by_name.items() if g is not None}
            found = _summed_over_replicas(own)
            norm = _norm_of(found.values()) / scale if found else 0.0
            # A step may apply several optimizers, whose norms the host joins.
            self._every_step.add({f"{tags.GRADIENTS}/{next(iter(by_name), '')}": norm})

        def measure() -> None:
            dense = {name: tf.convert_to_tensor(g) / scale for name, g in found.items()}
            dense |= {n: tf.zeros(self._weights[n].shape) for n in by_name if n not in found}
            scalars, histograms = self.measurer.variables(dense, {}, {}, {})
            for name, gradient in dense.items():
                if f"{tags.GRADIENTS}/{name}" not in scalars:
                    scalars[f"{_HIDDEN}{tags.GRADIENTS}/{name}"] = l2_norm(gradient)
            self._details.add(scalars | edge_sums)
            self._aggregates.add(histograms)

        self.gate.if_open(measure, or_if=~tf.math.is_finite(norm))
        if self._noise:
            self._noise.add_replica(own, found, scale)

    def variables(self, *, afresh: bool = False) -> dict[str, keras.Variable]:
        """The trainable ones. Walking through a large model takes as long as a step of it."""
        if afresh or not self._weights:
            self._weights = named_weights(self._model, numbering=True)
            for name, weight in self._weights.items():
                self._names[id(weight)] = self._names[id(weight.value)] = name
        return {name: weight for name, weight in self._weights.items() if weight.trainable}

    def read_step(self) -> dict[str, float]:
        """What every step yields, as means since the last call."""
        self._thread.gradient_sums.clear()
        means = self._every_step.drain()
        norms = [means.pop(tag) for tag in list(means) if tag.startswith(f"{tags.GRADIENTS}/")]
        self._may_hold_details |= bool(means.pop(_FAULTY_PASS, 0)) or not math.isfinite(sum(norms))
        if norms:
            means[tags.GRADIENT_NORM] = math.hypot(*norms)
        return self.losses.read_step(means)

    @property
    def logs_noise(self) -> bool:
        return self._noise is not None and not self._noise.has_given_up

    def want_noise(self, is_wanted: bool) -> None:
        """Of the next step."""
        if self._noise:
            self._noise.gate.set(is_wanted)

    def read_noise(self, *, has_gradients: bool) -> Measurement | None:
        """After every step. There is a measurement only if it was wanted."""
        if self._noise and self.players.are_several:
            self._noise.give_up("the step trains several networks against each other")
        return self._noise.read(has_gradients=has_gradients) if self._noise else None

    def read_details(self) -> Summary:
        """What the gate, or a value that was not finite, has let through since the last call."""
        summary, means = summarize(self._aggregates.drain()), self._details.drain()
        edges = [(self._edges[key], means.pop(key)) for key in list(means) if key in self._edges]
        hidden = {
            t.removeprefix(_HIDDEN): means.pop(t) for t in list(means) if t.startswith(_HIDDEN)
        }
        summary.scalars.update(means)
        # These two are the step's own, whatever a layer has marked or one optimizer has seen.
        for tag in (tags.LOSS, tags.GRADIENT_NORM):
            summary.scalars.pop(tag, None)
        source = self._source_of_fault(edges, summary.scalars | hidden)
        if source:
            summary.scalars[f"{tags.BACKWARD_FAULT}/{source}"] = 1.0
        return summary

    def forget_details(self) -> None:
        self._may_hold_details = False
        for store in (self._aggregates, self._details, self.batches.training):
            store.drain()

    def set_gate(self, is_open: bool) -> None:
        """For the next step."""
        if is_open and not self.gate.is_open and self._may_hold_details:
            self.forget_details()  # A harmless infinity has let some through.
        self.gate.set(is_open)

    def _take_edge_sums(self) -> Tensors:
        """Of the backward passes since the last update, under keys that `_edges` explains."""
        sums = {}
        for index, (edge, total, graph) in enumerate(self._thread.gradient_sums):
            if is_reachable(graph):
                key = f"edge:{index}/{edge}"
                self._edges[key], sums[key] = edge, total
        self._thread.gradient_sums.clear()
        return sums

    def _source_of_fault(
        self, edge_sums: list[tuple[Edge, float]], scalars: dict[str, float]
    ) -> str | None:
        """The code that first turned a finite gradient into a non-finite one, if the user's did."""
        parts = (tag.partition("/") for tag, value in scalars.items() if not math.isfinite(value))
        faulty = [name for collection, _, name in parts if collection == tags.GRADIENTS]
        readings = [(edge, Reading(int(not math.isfinite(total)))) for edge, total in edge_sums]
        place = faults.in_backward(readings, self.taps.in_call_order(faulty)[::-1])
        if place is None:
            return None
        if place.where == faults.LOSS:
            return "the loss"
        # Keras' own layers are not checked, so it began in the user's code around this one.
        path, layers = place.where, named_layers(self._model, numbering=True)
        while path in layers and not is_custom(layers[path]):
            path = path.rpartition("/")[0]
        return (path or "model") if is_custom(layers.get(path, self._model)) else None

    def _is_in_pass(self) -> bool:
        return self.taps.is_observed()

    def _name_of(self, variable: Any) -> str | None:
        if id(variable) not in self._names:
            self.variables(afresh=True)
        return self._names.setdefault(id(variable), None)

    @contextmanager
    def _new_pass(self, layer: keras.Layer, args: Any, asks_for_training: bool) -> Iterator[None]:
        """Validation and Keras' shape inference run without a tape, and are not measured."""
        is_real = not is_shape_inference(current_graph())
        inputs = _named_inputs(self.taps.paths().get(id(layer), ""), args)
        if is_real and (is_under_tape() or asks_for_training):
            with self._training_pass(inputs, _batches_in(args)):
                yield
            return
        yield
        if is_real and layer is self._model and (self.losses.is_testing() or not current_graph()):
            self.batches.keep_validation_inputs(inputs)

    @contextmanager
    def _training_pass(self, inputs: Tensors, batches: list[Tensor]) -> Iterator[None]:
        tracker, gradient_sums = OutputTracker(self.taps), self._thread.gradient_sums

        def note_gradient(edge: Edge, gradient: Tensor) -> None:
            with self._failures.tolerated(MEASURING):  # The backward pass is outside any tap.
                gradient_sums.append((edge, _sum(gradient), current_graph()))

        def measure() -> None:
            self._aggregates.add(aggregate())
            self.batches.keep_inputs(inputs)

        checks = FiniteChecks(self.taps, note_gradient, tracker.note_copy, every_layer=False)
        with (
            self.measurer.forward_pass(tracker) as aggregate,
            self.taps.observed_by(checks.observe),
            self.taps.observed_by(self.first_calls.observe) if self.first_calls else nullcontext(),
        ):
            yield
        self.losses.note_pass(tracker.results)
        self.batches.probe.add_roles(tracker.output_layers(), tracker.roles.weighing)
        outputs = [t for edge, some in checks.values.items() if not edge.is_input for t in some]
        with tapes_paused():
            if self._noise:
                self._noise.note_pass(batches, [result.tensor for result in tracker.results])
            sums = [_sum(as_finite_as(t)) for t in (*inputs.values(), *outputs) if is_float(t)]
            is_faulty = ~tf.math.is_finite(tf.add_n(sums)) if sums else False
            found = {_FAULTY_PASS: is_faulty}
            if batches:  # A step may take several passes, as a GAN's does. Their mean size counts.
                found[tags.EXAMPLES_SEEN] = tf.shape(batches[0])[0] * replicas()
            self._every_step.add(found)
        self.gate.if_open(measure, or_if=is_faulty)

    def _apply(
        self,
        optimizer: keras.Optimizer,
        apply: Method,
        /,
        grads: Any,
        trainable_variables: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        self.applied[id(optimizer)] = optimizer
        grads = list(grads)
        given = None if trainable_variables is None else list(trainable_variables)
        with self._failures.tolerated(MEASURING):  # Iterators among the arguments are used up.
            variables = built_variables(optimizer) if given is None else given
            if len(variables) == len(grads):  # Else Keras has the message.
                self.add_gradients(grads, variables, optimizer.loss_scale_factor or 1.0)
        return apply(grads, given, *args, **kwargs)


def _scales_the_loss(optimizer: keras.Optimizer) -> bool:
    return hasattr(optimizer, "inner_optimizer") or bool(optimizer.loss_scale_factor)


def _named_inputs(path: str, args: Sequence[Any]) -> Tensors:
    """The numbers that a layer was called on. The model's own are `input`, or `input/<key>`."""
    return {
        "/".join([*filter(None, [path]), "input", *map(str, place)]): leaf
        for place, leaf in keras.tree.flatten_with_path(args[0] if args else ())
        if isinstance(leaf, tf.Tensor)
        and leaf.shape.rank
        and (leaf.dtype.is_floating or leaf.dtype.is_integer)
    }


def _batches_in(args: Sequence[Any]) -> list[Tensor]:
    """The tensors that a layer was called on, strings too."""
    leaves = keras.tree.flatten(args[0] if args else ())
    return [leaf for leaf in leaves if isinstance(leaf, tf.Tensor) and leaf.shape.rank]


def _norm_of(gradients: Iterable[Any]) -> Tensor:
    """Of all together. A few small ones cost less in float64 than a branch for overflows does."""
    parts = [tf.convert_to_tensor(without_repeats(gradient)) for gradient in gradients]
    if len(parts) > _FEW_GRADIENTS or not all(map(is_small, parts)):
        return joint_norm(parts)
    halves = [tf.nn.l2_loss(tf.cast(part, tf.float64)) for part in parts]
    return tf.cast(tf.sqrt(2 * tf.add_n(halves)), tf.float32)


def _sum(tensor: Tensor) -> Tensor:
    """The cheapest number that is finite only if all the values are."""
    return tf.reduce_sum(tf.cast(tensor, tf.float32))


def _summed_over_replicas(gradients: dict[Any, Any]) -> Tensors:
    """Keras' optimizer sums them too, but only after it has clipped them."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1 or not gradients:
        return gradients
    return dict(zip(gradients, context.all_reduce("SUM", list(gradients.values())), strict=True))
