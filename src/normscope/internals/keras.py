"""Keras' private interface."""

import copy
import inspect
import random
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state, remat
from keras.src.losses import loss as loss_module
from keras.src.losses.losses import LossFunctionWrapper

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


def calling_callbacks() -> keras.callbacks.CallbackList | None:
    """Inside `on_train_begin`, the list that calls it. Keras does not hand that over."""
    return next(_callback_lists("on_train_begin", "self"), None)


def callbacks_of_running_fits() -> list[keras.callbacks.CallbackList]:
    """On this thread. Keras tells no callback when `fit` raises an exception."""
    return list(_callback_lists("fit", "callbacks"))


def arguments_of_fit(callbacks: keras.callbacks.CallbackList | None) -> dict[str, Any]:
    """Of the running `fit` with these callbacks, without the rows of a `validation_split`."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "fit" and frame.f_locals.get("callbacks", ()) is callbacks:
            names = ("x", "y", "sample_weight", "batch_size", "shuffle", "steps_per_epoch")
            return {name: frame.f_locals.get(name) for name in names}
    return {}


def _callback_lists(function: str, variable: str) -> Iterator[keras.callbacks.CallbackList]:
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        value = frame.f_locals.get(variable) if frame.f_code.co_name == function else None
        if isinstance(value, keras.callbacks.CallbackList):
            yield value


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


def set_mask(tensor: Tensor, mask: Tensor) -> None:
    tensor._keras_mask = mask


def set_masks_now(layer: keras.Layer, inputs: Any, outputs: Any, mask: Any) -> None:
    """Keras would do it only once `call` has returned. `mask` is that of the inputs."""
    if layer.supports_masking:
        layer._set_mask_metadata(inputs, outputs, mask)


def copy_logits(source: Tensor, target: Tensor) -> None:
    """Keras' cross-entropies go around a softmax or a sigmoid through this attribute."""
    if hasattr(source, "_keras_logits"):
        target._keras_logits = source._keras_logits


def logits_behind(tensor: Tensor) -> Tensor:
    """What went into the softmax or sigmoid that gave `tensor`, or else `tensor` itself."""
    return getattr(tensor, "_keras_logits", tensor)


def logits_for_losses(tensor: Tensor) -> Tensor:
    """In a graph, Keras' cross-entropies also go around a softmax or a sigmoid of TensorFlow's."""
    is_squashed = tf.is_symbolic_tensor(tensor) and tensor.op.type in ("Softmax", "Sigmoid")
    return getattr(tensor, "_keras_logits", tensor.op.inputs[0] if is_squashed else tensor)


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


@contextmanager
def undisturbed() -> Iterator[None]:
    """What is made inside changes neither the names nor the random numbers of what comes later."""
    python, numpy = random.getstate(), np.random.get_state()
    names = copy.copy(global_state.get_global_attribute("object_name_uids"))
    try:
        with as_global_generator(keras.random.SeedGenerator(0, name="aside")):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        global_state.set_global_attribute("object_name_uids", names)


def restart_automatic_names() -> None:
    """The next unnamed Dense layer on this thread is `dense` again."""
    global_state.set_global_attribute("object_name_uids", defaultdict(int))


def is_container_of_losses(loss: keras.Loss) -> bool:
    """What `compile` makes: it only hands each output to the loss that was given for it."""
    return type(loss).__name__ == "CompileLoss"


def loss_arguments(loss: keras.Loss) -> dict[str, Any]:
    """Such as `from_logits`, also for a function that Keras has wrapped."""
    return vars(loss) | getattr(loss, "_fn_kwargs", {})


def function_of(loss: keras.Loss) -> Callable[..., Any] | None:
    """Most of Keras' losses wrap a function, and so does a user's function once it is compiled."""
    return loss.fn if isinstance(loss, LossFunctionWrapper) else None


def as_loss(function: Callable[..., Any], arguments: Mapping[str, Any]) -> keras.Loss:
    return LossFunctionWrapper(function, name=function.__name__, **arguments)


def changed_copy(loss: keras.Loss, arguments: Mapping[str, Any]) -> keras.Loss:
    """With other `loss_arguments`. Keras copies by a config, which a user's loss may not have."""
    changed = object.__new__(type(loss))
    vars(changed).update(vars(loss) | dict(arguments))
    if function_of(loss):
        own = {name: value for name, value in arguments.items() if name != "reduction"}
        changed._fn_kwargs = loss._fn_kwargs | own
    return changed


def compiled_losses(model: keras.Layer, outputs: Any) -> list[tuple[Any, keras.Loss, Any]]:
    """Each with its path in the model's `outputs` and its weight, as Keras itself pairs them."""
    own = getattr(model, "_compile_loss", None)
    if own is None:
        return []
    fresh = type(own)(own._user_loss, own._user_loss_weights, output_names=own.output_names)
    fresh.build(outputs, outputs)
    return [(p, loss, 1 if weight is None else weight) for p, loss, weight, _ in fresh._flat_losses]


def compiled_loss_weights(model: keras.Layer) -> list[tuple[keras.Loss, float]]:
    """The losses that the model's steps call, in their order, each with its weight."""
    losses = getattr(getattr(model, "_compile_loss", None), "_flat_losses", None) or []
    return [(loss, 1.0 if weight is None else float(weight)) for _, loss, weight, _ in losses]


def paired_loss(model: keras.Model) -> keras.Loss:
    """The compiled loss of all outputs, without the penalties that `compute_loss` adds."""
    return model._compile_loss


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    return dict(model._compile_config.config)


def own_added_losses(model: keras.Layer) -> list[Tensor]:
    """What the last call gave to `add_loss`, without the regularisers of weights."""
    return [loss for layer in model._flatten_layers() for loss in layer._get_own_losses()]


def computed_loss(model: keras.Model, *given: Any, training: bool, added: list[Tensor]) -> Tensor:
    """From `compute_loss`, which finds what was `added` elsewhere among the model's `losses`."""
    vars(model)["_losses_override"] = added + model.losses
    try:
        return model._compute_loss(*given, training=training)
    finally:
        vars(model)["_losses_override"] = []


def unshare_metrics(model: keras.Layer) -> None:
    """Gives all replicas one variable for each sum of a metric, which the host can update too."""
    for variable in model.metrics_variables:
        if isinstance(variable._value, tf.distribute.DistributedValues):
            variable._value = tf.Variable(tf.zeros(variable.shape, variable.dtype), trainable=False)


@cache
def keep_losses_unscaled(is_wanted: Callable[[], bool]) -> None:
    """A `keras.Loss` divides its mean by the number of replicas, except while this `is_wanted`."""
    for name in ("scale_loss_for_distribution", "unscale_loss_for_distribution"):
        own = getattr(loss_module, name)
        setattr(loss_module, name, lambda value, own=own: value if is_wanted() else own(value))


def with_keras_attributes(tensor: Tensor, *, mask: Tensor = None, logits: Tensor = None) -> Tensor:
    """A copy on which `mask_of` and `logits_behind` find these."""
    tensor = tf.identity(tensor)
    if mask is not None:
        tensor._keras_mask = mask
    if logits is not None:
        tensor._keras_logits = logits
    return tensor


def is_optional(declared: keras.KerasTensor) -> bool:
    """Of what `keras.Input` returned."""
    return getattr(declared._keras_history.operation, "optional", False)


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
