"""Norms from inside a model and a training step that someone else wrote.

Such a step returns nothing of ours, so the taps add their numbers to a variable, which the host
reads afterwards. That works eagerly, in a `tf.function`, and under XLA.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.recording.naming import named_layers, named_weights, sublayers
from normscope.recording.recorder import current_graph, l2_norm
from normscope.recording.tallies import dead_units
from normscope.recording.taps import intercepted

_SLOTS = 2**14
_INPUT = 0  # In place of a layer's id.
_EMPTY = np.zeros((_SLOTS, 3), np.float32)

Numbers = tuple[Tensor, Tensor, Tensor]  # A total, its count, and a maximum.


class _Output(NamedTuple):
    layer: int  # Its id.
    call: int
    path: tuple[str, ...]  # Within a structure of outputs.


class _Pass(threading.local):
    def __init__(self) -> None:
        self.is_open = self.is_training = False
        self.graph: Any = None
        self.calls: Counter[int] = Counter()
        self.found: dict[Hashable, Numbers] = {}


class ModelTaps:
    """Until `close`, each training pass and each `optimizer.apply` adds to what `read` returns."""

    def __init__(self, model: keras.Layer) -> None:
        self._model, self._pass, self._stack = model, _Pass(), ExitStack()
        self._table = tf.Variable(_EMPTY, trainable=False)
        self._slots: dict[Hashable, int] = {}
        self._tags: dict[Hashable, str] = {}
        self._ranks: dict[int, int] = {}  # By layer id, in the order of first calls.
        self._tapped: set[int] = set()
        self._tap([model, *named_layers(model, numbering=True).values()])
        self.applied: dict[int, keras.Optimizer] = {}  # By id, those that a step really uses.
        self._drain = tf.function(self._read_and_clear, autograph=False)

    def close(self) -> None:
        self._stack.close()

    def tap_loss(self) -> None:
        """`fit` tells its callbacks only the mean loss of the epoch so far."""

        def compute_loss(own: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
            loss = own(*args, **kwargs)
            if could_possibly_record():
                self._write({"losses/total": _one(tf.reduce_mean(_plain(loss)))})
            return loss

        self._stack.enter_context(_wrapped(self._model, "compute_loss", compute_loss))

    def tap_optimizers(self, optimizers: Sequence[keras.Optimizer]) -> None:
        """Those that are new. A loss-scale optimizer hands the true gradients to its inner one."""
        inner = {id(o): o for o in (getattr(o, "inner_optimizer", o) for o in optimizers)}
        self.applied = {key: o for key, o in self.applied.items() if key in inner}
        for key in inner.keys() - self._tapped:
            self._tapped.add(key)
            self._tap_optimizer(inner[key])

    def add_gradients(
        self, gradients: Iterable[Any], variables: Iterable[Any], scale: float = 1.0
    ) -> None:
        names = {
            id(alias): name
            for name, weight in self.variables().items()
            for alias in (weight, weight.value)
        }
        found: dict[Hashable, Numbers] = {}
        for gradient, variable in zip(gradients, variables, strict=True):
            if name := names.get(id(variable)):
                found[f"gradients/{name}"] = _one(_gradient_norm(gradient) / scale)
                if isinstance(gradient, tf.Tensor):
                    found |= {tag: _one(v) for tag, v in dead_units(name, gradient).items()}
        self._write(found)

    def variables(self) -> dict[str, keras.Variable]:
        weights = named_weights(self._model, numbering=True)
        return {name: weight for name, weight in weights.items() if weight.trainable}

    def read(self) -> dict[str, float]:
        """The means since the last read, by tag."""
        if len(self._tags) < len(self._slots):
            self._name_slots()
        scalars = {}
        rows = self._drain().numpy()[: len(self._slots)].tolist()
        for tag, (total, count, peak) in zip(self._tags.values(), rows, strict=True):
            if count:
                scalars[tag] = total / count
                if tag.startswith("norms/"):
                    scalars[tag.replace("norms/", "norms_max/", 1)] = peak
        if norms := [value for tag, value in scalars.items() if tag.startswith("gradients/")]:
            scalars["gradients/global"] = float(np.linalg.norm(norms))
        return scalars

    def activation_order(self) -> list[str]:
        return [t.removeprefix("norms/") for t in self._tags.values() if t.startswith("norms/")]

    def call_ranks(self) -> dict[str, int]:
        layers = named_layers(self._model, numbering=True).items()
        return {path: self._ranks[id(layer)] for path, layer in layers if id(layer) in self._ranks}

    def _tap(self, layers: Iterable[keras.Layer]) -> None:
        for layer in (layer for layer in layers if id(layer) not in self._tapped):
            self._tapped.add(id(layer))

            def around(_: str, *call: Any, layer: keras.Layer = layer) -> Any:
                return self._around(layer, *call)

            self._stack.enter_context(intercepted({"": layer}, around))

    def _tap_optimizer(self, optimizer: keras.Optimizer) -> None:
        def apply(own: Callable[..., Any], grads: Any, trainable_variables: Any = None) -> Any:
            grads, self.applied[id(optimizer)] = list(grads), optimizer
            variables = trainable_variables
            if variables is None:
                variables = getattr(optimizer, "_trainable_variables", None) or []
            if len(variables := list(variables)) == len(grads):  # Else Keras has the message.
                self.add_gradients(grads, variables, optimizer.loss_scale_factor or 1.0)
            return own(grads, None if trainable_variables is None else variables)

        self._stack.enter_context(_wrapped(optimizer, "apply", apply))

    def _around(self, layer: keras.Layer, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._tap(sublayers(layer))  # Its `build` may only just have made them.
        own = self._pass
        if not own.is_open:
            with self._new_pass(bool(kwargs.get("training"))):
                return self._around(layer, call, args, kwargs)
        # A tensor cannot leave a graph loop, so a recurrent layer answers for its cell.
        is_in_loop = current_graph() is not own.graph or _is_cell(layer)
        if (is_in_loop and layer is not self._model) or not own.is_training:
            return call(*args, **kwargs)
        self._ranks.setdefault(id(layer), len(self._ranks))
        if layer is self._model:
            self._note(_INPUT, args[:1] and args[0])
        self._note(id(layer), outputs := call(*args, **kwargs))
        return outputs

    def _note(self, layer: int, tensors: Any) -> None:
        own = self._pass
        for path, tensor in keras.tree.flatten_with_path(tensors):
            if isinstance(tensor, tf.Tensor) and tensor.dtype.is_floating:
                key = _Output(layer, own.calls[layer], tuple(map(str, path)))
                own.found[key] = _position_norms(tensor)
        own.calls[layer] += 1

    @contextmanager
    def _new_pass(self, asks_for_training: bool) -> Iterator[None]:
        """Validation and Keras' shape inference run without a tape, and are left out."""
        own = self._pass
        own.graph, own.calls, own.found = current_graph(), Counter(), {}
        is_scratch = str(getattr(own.graph, "name", "")).startswith("scratch_graph")
        own.is_open = True
        own.is_training = (could_possibly_record() or asks_for_training) and not is_scratch
        try:
            yield
        finally:
            own.is_open = False
        self._write(own.found)
        own.found = {}

    def _write(self, found: dict[Hashable, Numbers]) -> None:
        if not found:
            return
        slots = [self._slots.setdefault(key, len(self._slots)) for key in found]
        if len(self._slots) > _SLOTS:
            raise UserError(f"normscope.watch follows at most {_SLOTS:,} outputs and variables.")
        new, old = tf.stack(list(found.values())), self._table.sparse_read(slots)
        merged = tf.concat([old[:, :2] + new[:, :2], tf.maximum(old[:, 2:], new[:, 2:])], axis=1)
        self._table.scatter_nd_update(np.array(slots)[:, None], merged)

    def _read_and_clear(self) -> Tensor:
        table = tf.identity(self._table)
        self._table.assign(_EMPTY)
        return table

    def _name_slots(self) -> None:
        layers = {"output": self._model} | named_layers(self._model, numbering=True)
        paths = {_INPUT: "input"} | {id(layer): path for path, layer in layers.items()}
        repeated = {key.layer for key in self._slots if isinstance(key, _Output) and key.call}
        for key in list(self._slots)[len(self._tags) :]:
            tag = key
            if isinstance(key, _Output):
                call = [f"call_{key.call}"] * (key.layer in repeated)
                tag = "/".join(["norms", paths.get(key.layer, "removed"), *call, *key.path])
            self._tags[key] = str(tag)


@contextmanager
def _wrapped(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Gives `around` the method and its arguments. Keras' attribute tracking is bypassed."""
    earlier, method = vars(owner).get(name), getattr(owner, name)
    vars(owner)[name] = wraps(method)(lambda *args, **kwargs: around(method, *args, **kwargs))
    try:
        yield
    finally:
        vars(owner).pop(name, None)
        if earlier is not None:
            vars(owner)[name] = earlier


def _is_cell(layer: keras.Layer) -> bool:
    """Eagerly too, where a cell would otherwise get a name for each time step."""
    return hasattr(layer, "state_size") and not isinstance(layer, keras.layers.RNN)


def _plain(tensor: Any) -> Tensor:
    return tf.cast(tf.stop_gradient(tf.convert_to_tensor(tensor)), tf.float32)


def _one(value: Tensor) -> Numbers:
    return value, tf.constant(1.0), value


def _position_norms(tensor: Tensor) -> Numbers:
    norms = l2_norm(tensor, -1 if tensor.shape.rank != 0 else None)
    return tf.reduce_sum(norms), tf.cast(tf.size(norms), tf.float32), tf.reduce_max(norms)


def _gradient_norm(gradient: Any) -> Tensor:
    """A sparse gradient's repeated rows are summed first."""
    return tf.constant(0.0) if gradient is None else l2_norm(gradient)
