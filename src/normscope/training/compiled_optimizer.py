"""The optimizer that a Keras model was compiled with, as the config of a new run."""

import logging
from collections.abc import Collection, Mapping
from glob import escape
from typing import Any

import keras
import numpy as np
from pydantic import ValidationError

from normscope.config.checks import check_loss_scaling, checked_optimizer
from normscope.config.compiled import (
    COMPILED,
    FALLBACKS,
    KERAS_SCHEDULE,
    MODELS_OPTIMIZER,
    fall_back,
    given_keys,
)
from normscope.config.components import check_component
from normscope.config.compose import Composer
from normscope.config.fields import as_list, explain, unknown_key
from normscope.config.schema import Component, Config, OptimizerConfig
from normscope.errors import UserError, some_of
from normscope.internals.keras import is_spared_from_decay, rate_source, steps_taken
from normscope.runtime.groups import make_groups
from normscope.runtime.network import Network
from normscope.training import compiled_parts as parts
from normscope.training.updates import Updater

log = logging.getLogger(__name__)

# Where a schedule's peak is sought: every step up to 100, and round ones up to a million.
_STEPS = [*range(100), *(n * 10**power for power in range(1, 5) for n in range(10, 100))]
_NEVER = 2**62


def adopt(config: Config, network: Network) -> str | None:
    """Makes a new run's `config` say what is used. Returns a line on what the model gave."""
    given = given_keys(config.optimizer.component)
    if given is None:
        return None
    del config.optimizer.component["spec"]["given"]
    compiled = parts.optimizer_of(network)
    taken = _adopt_loss_scaling(config, network, given)
    if compiled is None:
        _refuse_keys_of_other_classes(config, given)
        fall_back(config.choices)
        return f"The model computes in float16, so the run has {taken[0]}." if taken else None
    peak, schedule = _adopt_schedule(config, compiled, _under("schedule", given))
    own = _under("optimizer", given)
    values = config.optimizer.model_dump()
    found = _loop_settings(compiled)
    if config.choices["optimizer"] == COMPILED and "_target_" not in own:
        _refuse_unmatched(compiled, (values | found | {k: values[k] for k in own & found.keys()}))
        rule = _rule_of(compiled)
        shared = {key: values[key] for key in OptimizerConfig.model_fields}
        changes = {key: value for key, value in config.optimizer.component.items() if key in own}
        values = shared | _changed("optimizer", rule, changes, parts.class_name(compiled))
        found |= {"learning_rate": peak, "weight_decay_exclude": _spared(compiled, network)}
        found["like_fit"] = True
        if steps_taken(compiled).numpy() and "earlier_steps" not in own:
            if reason := _why_afresh(config, compiled):
                log.info("The model's optimizer starts afresh, since %s.", reason)
            else:
                found["earlier_steps"] = int(steps_taken(compiled).numpy())
        taken.insert(0, f"the optimizer {type(compiled).__name__}")
    if "ema_decay" in own and not values["ema_decay"]:
        found.pop("ema_overwrite_every", None)
    found = {key: value for key, value in found.items() if key not in own}
    try:
        optimizer = OptimizerConfig.model_validate(values | found)
    except ValidationError as error:
        raise UserError(f"As the model is compiled, {explain(error, 'optimizer', [])}") from None
    config.optimizer = checked_optimizer(optimizer, optimizer.component)
    network.groups = make_groups(config.optimizer, list(network.trainable), network.variable_order)
    said = {key: value for key, value in found.items() if value and key != "like_fit"}
    taken += [
        *schedule,
        *(f"optimizer.{k}={some_of(map(str, as_list(v)), 3)}" for k, v in said.items()),
    ]
    return f"From model.compile: {', '.join(taken)}." if taken else None


def continue_saved(network: Network, updater: Updater) -> None:
    """A checkpoint, if the run has one, then goes over this state."""
    saved = parts.optimizer_of(network)
    if network.config.optimizer.earlier_steps and saved is not None:
        updater.continue_from(saved)


def _under(section: str, keys: Collection[str]) -> set[str]:
    return {key.partition(".")[2] for key in keys if key.startswith(f"{section}.")}


def _refuse_keys_of_other_classes(config: Config, given: Collection[str]) -> None:
    """Composing let any key pass, since the model might have been compiled with its class."""
    for group in FALLBACKS:
        keys = _under(group, given)
        if config.choices[group] == COMPILED and keys and "_target_" not in keys:
            known = _option(group, FALLBACKS[group])
            for key in keys - known.keys():
                raise unknown_key(f"{group}.{key}", [f"{group}.{name}" for name in known])


def _option(group: str, name: str) -> Component:
    return Composer().defaults({group: name})[group]


def _changed(key: str, own: Component, changes: Mapping[str, Any], name: str) -> Component:
    """What the model has, with the user's `changes`, typed."""
    arguments = [k for k in own if k not in ("_target_", "keras_class", "spec")]
    for argument in changes.keys() - set(arguments):
        known = [f"{key}.{k}" for k in (*arguments, *OptimizerConfig.model_fields)]
        likely = str(unknown_key(f"{key}.{argument}", known)).partition(". ")[2]
        is_typo = key == "optimizer" and likely.startswith("Did you mean")
        raise UserError(
            f"{key}.{argument} is set, but the model is compiled with {name}, whose keys are: "
            f"{some_of(arguments, 20) or 'none'}. {f'{likely} ' if is_typo else ''}To replace "
            f"it, name another, as in {key}={FALLBACKS[key]}."
        )
    # A whole number in the user's code says little about the argument's type.
    types = {
        k: None if type(v) is int and type(changes.get(k)) is float else v for k, v in own.items()
    }
    return check_component(key, {**own, **changes}, types)


# The optimizer.


def _rule_of(compiled: keras.Optimizer) -> Component:
    name, arguments = parts.class_name(compiled), parts.optimizer_arguments(compiled)
    shown = {
        k: v for k, v in parts.plain(arguments).items() if k not in OptimizerConfig.model_fields
    }
    if name.startswith("keras.optimizers.") and shown.keys() == arguments.keys():
        return {"_target_": name, **shown}
    return {"_target_": MODELS_OPTIMIZER, "keras_class": name, **shown}


def _loop_settings(compiled: keras.Optimizer) -> dict[str, Any]:
    """Keras takes a limit that is not positive for none."""
    limits = {
        "clip_value": compiled.clipvalue,
        "clip_variable_norm": compiled.clipnorm,
        "clip_global_norm": compiled.global_clipnorm,
    }
    found: dict[str, Any] = {key: float(v) for key, v in limits.items() if v and v > 0}
    if compiled.gradient_accumulation_steps:
        found["update_every"] = compiled.gradient_accumulation_steps
    if compiled.use_ema and compiled.ema_momentum:  # At 0, the average is the weights.
        found["ema_decay"] = float(compiled.ema_momentum)
        found["ema_overwrite_every"] = compiled.ema_overwrite_frequency or None
    return found


def _why_afresh(config: Config, compiled: keras.Optimizer) -> str | None:
    """Why a saved optimizer should not go on from its state."""
    if config.init.checkpoint or config.model.get("layers"):
        return "its state belongs to other weights or layers"
    if config.schedule["_target_"] == KERAS_SCHEDULE:
        source = rate_source(compiled)
        soon = int(steps_taken(compiled).numpy()) + (config.trainer.steps or 0) // 10
        has_steps = isinstance(source, keras.optimizers.schedules.LearningRateSchedule)
        if not float(source(soon) if has_steps else compiled.learning_rate):
            return "its schedule has come down to 0, or is about to"
    return None


def _spared(compiled: keras.Optimizer, network: Network) -> list[str]:
    weights = network.trainable.items()
    return [escape(name) for name, weight in weights if is_spared_from_decay(compiled, weight)]


def _refuse_unmatched(compiled: keras.Optimizer, settings: Mapping[str, Any]) -> None:
    kind = type(compiled)
    if isinstance(compiled, keras.optimizers.MultiOptimizer):
        raise UserError(
            "The model is compiled with a MultiOptimizer. Name the default optimizer, as in "
            "optimizer=adam, and give the other variables theirs in optimizer.groups."
        )

    def overrides(method: str) -> bool:
        return getattr(kind, method) is not getattr(keras.Optimizer, method)

    for method in filter(overrides, ("scale_loss", "finalize_variable_values")):
        raise UserError(
            f"The model is compiled with {kind.__name__}, whose own {method} would never be "
            "called. Name another optimizer, as in optimizer=adam, or follow your own `fit` with "
            "normscope.watch."
        )
    earlier = [key for key in _loop_settings(compiled) if key.startswith("clip") and settings[key]]
    if earlier and (overrides("apply") or overrides("apply_gradients")):
        raise UserError(
            f"The model is compiled with {kind.__name__}, which handles the gradients before Keras "
            f"clips them, and here they would be clipped first. Set optimizer.{earlier[0]}=null, "
            "and clip in that class."
        )


def _adopt_loss_scaling(config: Config, network: Network, given: Collection[str]) -> list[str]:
    """A model that is not compiled gets what `compile` would give it."""
    hardware, compiled = config.hardware, getattr(network.built, "compiled_optimizer", None)
    found: dict[str, Any] = {}
    if isinstance(compiled, keras.optimizers.LossScaleOptimizer):
        scale, every = compiled.initial_scale, compiled.dynamic_growth_steps
        if compiled.built:
            scale = compiled.dynamic_scale.numpy()
        found = {"loss_scale": max(float(scale), 1.0), "loss_scale_growth_every": int(every)}
    elif compiled is not None and compiled.loss_scale_factor:
        scale = max(float(compiled.loss_scale_factor), 1.0)
        found = {"loss_scale": scale, "loss_scale_growth_every": _NEVER}
    elif compiled is not None or all(x.compute_dtype != "float16" for x in network.layers.values()):
        return []
    if hardware.precision != "mixed_float16":
        found["loss_scaling"] = True
    found = {key: value for key, value in found.items() if f"hardware.{key}" not in given}
    for key, value in found.items():
        setattr(hardware, key, value)  # In place, since the devices hold this section too.
    check_loss_scaling(hardware)
    return ["loss scaling"] if found.get("loss_scaling") else []


# The schedule.


def _adopt_schedule(
    config: Config, compiled: keras.Optimizer, given: set[str]
) -> tuple[float, list[str]]:
    """Returns the highest rate, and the words for what was taken."""
    source = rate_source(compiled)
    is_taken = config.choices["schedule"] == COMPILED and "_target_" not in given
    changes = {key: config.schedule[key] for key in given if is_taken}
    if isinstance(source, keras.Variable):
        if is_taken:
            config.schedule = _constant(changes)
        return parts.as_typed(source.numpy()), ["a constant rate"] * (is_taken and not changes)
    name, own = parts.class_name(source), parts.schedule_arguments(source)
    if "warmup_steps" not in own and changes.get("warmup_steps") == 0:
        del changes["warmup_steps"]  # It asks for none of ours.
    arguments = _changed("schedule", {"_target_": KERAS_SCHEDULE, **own}, changes, name)
    del arguments["_target_"]
    turns = [n for v in arguments.values() for n in as_list(v) if type(n) is int and n > 0]
    steps = sorted({*_STEPS, *turns, *(n + 1 for n in turns)})
    try:
        rates = parts.compiled_rates(compiled, name, arguments)
        samples = parts.sampled_rates(rates, steps)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The model is compiled with the learning rate {name}, which fails: {error}. It should "
            "be a number, a LearningRateSchedule or a function without arguments."
        ) from error
    if not samples:
        raise UserError(f"The compiled schedule {name} gives the rate {rates(0)} at step 0.")
    if arguments != own and samples == parts.sampled_rates(parts.rates_of(source), steps):
        raise UserError(
            f"schedule.{min(changes)} changes no rate of the compiled {name}. Set its other keys "
            f"too ({some_of(own, 20)}), or replace it with schedule=cosine."
        )
    peak = _peak(samples, steps, config.trainer.steps or 1000)
    if is_taken:
        config.schedule = {"_target_": KERAS_SCHEDULE, "keras_class": name, **arguments}
        config.schedule["peak_rate"] = peak
        if not name.startswith("keras.optimizers."):
            config.schedule["checked_rates"] = parts.sampled_rates(rates)
    return peak, [f"the schedule {name.rpartition('.')[2]}"] * is_taken


def _constant(changes: Mapping[str, Any]) -> Component:
    """The keys of `cosine` add a warm-up or a decay, each without the other."""
    if not changes:
        return _option("schedule", "constant")
    flat = {"warmup_steps": 0, "final_factor": 0.0 if changes.get("decay_until") else 1.0}
    return _changed("schedule", _option("schedule", "cosine") | flat, changes, "a constant rate")


def _peak(samples: list[float], steps: list[int], length: int) -> float:
    """Whatever the run's length, so that a rate means the same in a short trial."""
    if np.argmax(samples) == len(samples) - 1:  # It never stops rising, as in a range test.
        samples = [rate for rate, step in zip(samples, steps, strict=False) if step < length]
    return max(samples) or 1.0
