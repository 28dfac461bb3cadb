"""Building the optimizer and the schedule of a run that took them from `model.compile`.

Keras' own classes are built from the config alone. The user's are found on the model, which every
launch makes anew, so they need no name that can be imported.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from normscope.config.trust import is_changed_code_allowed
from normscope.errors import UserError, some_of
from normscope.internals.keras import rate_source, steps_taken, with_plain_rate
from normscope.runtime.network import Network

# Arguments of every Keras optimizer that the loop carries out, with the values that turn them off.
LEFT_TO_THE_LOOP = {
    **dict.fromkeys(("clipnorm", "global_clipnorm", "clipvalue", "loss_scale_factor")),
    **dict.fromkeys(("gradient_accumulation_steps", "ema_overwrite_frequency")),
    **{"use_ema": False, "ema_momentum": 0.99},
}
CHECKED_STEPS = (0, 1, 10, 100, 1000, 10000)


def optimizer_of(network: Network) -> keras.Optimizer | None:
    """What the model was compiled with, inside any LossScaleOptimizer."""
    optimizer = getattr(network.built, "compiled_optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)


def class_name(found: Any) -> str:
    """Of an object, or a function's own. Keras' classes go by their public names."""
    kind = found if inspect.isroutine(found) else type(found)
    for module in ("keras.optimizers", "keras.optimizers.schedules"):
        if _keras_class(f"{module}.{kind.__name__}") is kind:
            return f"{module}.{kind.__name__}"
    return f"{kind.__module__}.{kind.__qualname__}"


def plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a config file can hold."""
    found = {}
    for name, value in arguments.items():
        if isinstance(value, list | tuple | np.ndarray | np.generic):
            kinds = {type(entry) is str for entry in np.ravel(np.array(value, object))}
            with suppress(TypeError, ValueError):
                array = np.array(value)  # This gives a list's numbers one type.
                if array.dtype.kind in "biufU" and array.ndim < 2 and len(kinds) < 2:
                    found[name] = array.tolist()
        elif isinstance(value, str | int | float | None):
            found[name] = value
    return {k: v for k, v in found.items() if not isinstance(v, float) or math.isfinite(v)}


def optimizer_arguments(optimizer: keras.Optimizer) -> dict[str, Any]:
    """Those of its own rule. One that `get_config` leaves out is sought among the attributes."""
    parameters: dict[str, inspect.Parameter] = {}
    for kind in type(optimizer).__mro__[:-1]:
        own = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
        parameters |= {k: p for k, p in own.items() if p.kind is not p.VAR_KEYWORD}
        if all(p.kind is not p.VAR_KEYWORD for p in own.values()):
            break
    # Keras would ask a schedule for its config too, which the user's may lack.
    with with_plain_rate(optimizer):
        known = {k.lstrip("_"): v for k, v in vars(optimizer).items()} | optimizer.get_config()
    others = ("self", "name", "learning_rate", *LEFT_TO_THE_LOOP)
    return {name: known[name] for name in parameters if name in known and name not in others}


def models_optimizer(
    *, compiled: keras.Optimizer | None, keras_class: str, learning_rate: float, **arguments: Any
) -> keras.Optimizer:
    """A new optimizer of the class of the `compiled` one. `arguments` go before its own."""
    _require_class("optimizer", keras_class, compiled)
    assert compiled is not None
    own = optimizer_arguments(compiled)

    def made(arguments: Mapping[str, Any]) -> keras.Optimizer:
        try:
            optimizer = type(compiled)(**arguments)
        except TypeError:  # It may have no default rate.
            optimizer = type(compiled)(**arguments, learning_rate=learning_rate)
        for name, off in LEFT_TO_THE_LOOP.items():
            setattr(optimizer, name, off)
        return optimizer

    wanted, found = plain(vars(compiled)), plain(vars(made(own)))
    state = ("name", "built", "_variables", "_trainable_variables", *LEFT_TO_THE_LOOP)
    lost = [k for k in wanted if found.get(k, wanted[k]) != wanted[k] and k not in state]
    if lost:
        raise UserError(
            f"The model is compiled with {keras_class}, and a new one has another "
            f"{some_of(lost)}. Give the class a get_config that returns its arguments, or set "
            "optimizer=adam."
        )
    return made(own | arguments)


def schedule_arguments(source: Any) -> dict[str, Any]:
    """Empty if the schedule cannot be made again from its config."""
    with suppress(Exception):  # The user's code, which `fit` never runs.
        config = source.get_config()
        again = type(source).from_config(dict(config))
        if sampled_rates(rates_of(again)) == sampled_rates(rates_of(source)):
            return plain({name: value for name, value in config.items() if name != "name"})
    return {}


def compiled_rates(
    compiled: keras.Optimizer | None, keras_class: str, arguments: Mapping[str, Any]
) -> Callable[[int], float]:
    """The rate, by the number of steps that are done."""
    source = None if compiled is None else rate_source(compiled)
    if class_name(source) != keras_class and (kind := _keras_class(keras_class)):
        return rates_of(kind(**arguments))
    _require_class("schedule", keras_class, source)
    if isinstance(source, LearningRateSchedule):
        return rates_of(
            source.from_config(source.get_config() | arguments) if arguments else source
        )

    def of_a_function(done: int) -> float:
        """Keras gives it no step, so it may well read the optimizer's."""
        before = steps_taken(compiled).numpy()
        steps_taken(compiled).assign(done)
        try:
            return float(source())  # type: ignore[misc]
        finally:
            steps_taken(compiled).assign(before)

    return of_a_function


def rates_of(schedule: LearningRateSchedule) -> Callable[[int], float]:
    """As a graph, which takes a tenth of the time. On the CPU, so that no step waits for a GPU."""
    function: Any = schedule
    with tf.device("CPU"), suppress(Exception):  # One for `run_eagerly` cannot be traced.
        traced = tf.function(lambda done: schedule(done), autograph=False)
        function = traced.get_concrete_function(tf.TensorSpec([], tf.int64))

    def rate(done: int) -> float:
        with tf.device("CPU"):
            return float(function(tf.constant(done, tf.int64)))

    return rate


def sampled_rates(
    rates: Callable[[int], float], steps: Sequence[int] = CHECKED_STEPS
) -> list[float]:
    """As far as it has finite ones: a table of rates ends somewhere. The first must exist."""
    found = [rates(steps[0])]
    with suppress(Exception):
        for step in steps[1:]:
            found.append(rates(step))
    finite = next((i for i, rate in enumerate(found) if not math.isfinite(rate)), len(found))
    return [as_typed(rate) for rate in found[:finite]]


def as_typed(rate: Any) -> float:
    """0.02, where float32 holds 0.0199999996."""
    return float(str(np.float32(rate)))


def keras_schedule(
    *,
    compiled: keras.Optimizer | None,
    keras_class: str,
    peak_rate: float,
    checked_rates: Sequence[float] = (),
    **arguments: Any,
) -> Callable[[int, int], float]:
    """The factor on `optimizer.learning_rate`: Keras' rate as a share of its peak."""
    rates = compiled_rates(compiled, keras_class, arguments)
    found = sampled_rates(rates) if checked_rates else []
    is_same = len(found) == len(checked_rates) and np.allclose(found, checked_rates, 1e-4, 1e-12)
    if not (is_same or is_changed_code_allowed()):
        raise UserError(
            f"{keras_class} now gives the rates {found} at the steps {CHECKED_STEPS}, but the run "
            f"began with {list(checked_rates)}. Put the code back, or pass --allow-changed-code."
        )
    return lambda done, total: rates(done) / peak_rate


def _keras_class(name: str) -> Any:
    modules = {"keras.optimizers": keras.optimizers}
    modules["keras.optimizers.schedules"] = keras.optimizers.schedules
    module, _, leaf = name.rpartition(".")
    found = getattr(modules.get(module), leaf, None)
    is_known = isinstance(found, type) and issubclass(found, keras.Optimizer | LearningRateSchedule)
    return found if is_known else None


def _require_class(key: str, wanted: str, found: Any) -> None:
    if found is None or class_name(found) != wanted:
        now = "none" if found is None else class_name(found)
        raise UserError(
            f"{key}.keras_class is {wanted}, but the model is now compiled with {now}. Put the "
            "code back, or start a new run from these weights with init.checkpoint=RUN."
        )
