"""Keras' private interface."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
from keras.src.backend.common import global_state, remat

from normscope.interface import Tensor


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer's direct children, which Keras lists publicly only for a Model."""
    return layer._flatten_layers(include_self=False, recursive=False)


def is_shape_inference(graph: Any) -> bool:
    """Keras may build a layer by tracing its `call` in a throwaway graph first."""
    return str(getattr(graph, "name", "")).startswith("scratch_graph")


def copy_mask(source: Tensor, target: Tensor) -> None:
    """Keras passes a padding mask on as an attribute of the tensor."""
    mask = getattr(source, "_keras_mask", None)
    if mask is not None:
        target._keras_mask = mask


def built_variables(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """What `optimizer.apply` updates when it is given no variables."""
    return list(optimizer._trainable_variables) if optimizer.built else []


def rate_source(optimizer: keras.Optimizer) -> Any:
    """A variable, a schedule or a function. `learning_rate` gives only its present value."""
    return optimizer._learning_rate


@contextmanager
def with_plain_rate(optimizer: keras.Optimizer) -> Iterator[None]:
    """Inside, the optimizer has a number in the place of its schedule."""
    source, vars(optimizer)["_learning_rate"] = rate_source(optimizer), 0.0
    try:
        yield
    finally:
        vars(optimizer)["_learning_rate"] = source


def steps_taken(optimizer: Any) -> keras.Variable:
    """What a schedule is called with. Under accumulation, `iterations` counts only the updates."""
    return optimizer._iterations


def is_spared_from_decay(optimizer: keras.Optimizer, variable: keras.Variable) -> bool:
    return optimizer._is_excluded_from_weight_decay(variable)


def variable_index(optimizer: keras.Optimizer, variable: Any) -> int:
    """Its place among the variables that the optimizer was built for."""
    return optimizer._get_variable_index(variable)


def adam_moments(
    optimizer: keras.Optimizer, variable: Any
) -> tuple[keras.Variable, keras.Variable]:
    index = variable_index(optimizer, variable)
    return optimizer._momentums[index], optimizer._velocities[index]


def slot_prefix(variable: keras.Variable) -> str:
    """An optimizer names a variable's slots `<this>_<slot>`."""
    return variable.path.replace("/", "_")


def mask_of(tensor: Tensor) -> Tensor | None:
    return getattr(tensor, "_keras_mask", None)


def copy_logits(source: Tensor, target: Tensor) -> None:
    """Keras' cross-entropies go around a softmax or a sigmoid through this attribute."""
    if hasattr(source, "_keras_logits"):
        target._keras_logits = source._keras_logits


def logits_behind(tensor: Tensor) -> Tensor:
    """What went into the softmax or sigmoid that gave `tensor`, or else `tensor` itself."""
    return getattr(tensor, "_keras_logits", tensor)


def replace_remat(replacement: Callable[[Any, Any], Any]) -> None:
    """What a `RematScope` wraps a layer's `call` with. `replacement` gets Keras' own first."""
    remat.remat = partial(replacement, remat.remat)


def replace_next_seed(replacement: Callable[..., Tensor]) -> None:
    """What a seed generator gives a draw. `replacement` gets Keras' own, then the generator."""
    keras_own = keras.random.SeedGenerator.next
    keras.random.SeedGenerator.next = lambda *args, **kwargs: replacement(
        keras_own, *args, **kwargs
    )


@contextmanager
def as_global_generator(generator: keras.random.SeedGenerator) -> Iterator[None]:
    """Inside, `keras.random` takes this one on the calling thread, if it is given no seed."""
    earlier = global_state.get_global_attribute("global_seed_generator")
    global_state.set_global_attribute("global_seed_generator", generator)
    try:
        yield
    finally:
        global_state.set_global_attribute("global_seed_generator", earlier)


def call_state() -> dict[str, Any]:
    """What the calls that are under way pass down unseen: `training`, and the dtype to cast to."""
    keys = ("current_call_ctx", "autocast_scope")
    return {key: copy.copy(global_state.get_global_attribute(key)) for key in keys}


def set_call_state(state: dict[str, Any]) -> None:
    for key, value in state.items():
        global_state.set_global_attribute(key, value)


class Substituted(keras.StatelessScope):
    """Inside, these variables read as the given tensors. All others are read and set as ever."""

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        variable, value = update
        variable._direct_assign(value)


def is_substituted(variable: keras.Variable) -> bool:
    scope = global_state.get_global_attribute("stateless_scope")
    return isinstance(scope, Substituted) and scope.get_current_value(variable) is not None


def restart_automatic_names() -> None:
    """The next unnamed Dense layer on this thread is `dense` again."""
    global_state.set_global_attribute("object_name_uids", defaultdict(int))


def is_container_of_losses(loss: keras.Loss) -> bool:
    """What `compile` makes: it only hands each output to the loss that was given for it."""
    return type(loss).__name__ == "CompileLoss"


def loss_arguments(loss: keras.Loss) -> dict[str, Any]:
    """Such as `from_logits`, also for a function that Keras has wrapped."""
    return vars(loss) | getattr(loss, "_fn_kwargs", {})


def has_bare_ops(layer: keras.Layer) -> bool:
    """Whether a functional model applies `keras.ops` between its layers."""
    return any(not isinstance(op, keras.Layer) for op in getattr(layer, "_operations", ()))


@contextmanager
def stored_in(pairs: Iterable[tuple[keras.Variable, Any]]) -> Iterator[None]:
    """Inside, each variable is read from, and written to, its stand-in."""
    originals = []
    try:
        for variable, stand_in in pairs:
            originals.append((variable, variable._value))
            variable._value = stand_in
        yield
    finally:
        for variable, original in originals:
            variable._value = original


def store_of(variable: keras.Variable) -> Any:
    """What holds its numbers, without any cast."""
    return variable._value


def skip_replica_sum(optimizer: keras.Optimizer) -> None:
    """Even with one replica, Keras passes all gradients through one op, on one device."""
    optimizer._all_reduce_sum_gradients = lambda pairs: pairs
