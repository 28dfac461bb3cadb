"""A group's Keras optimizer, and the names that its variables have in a checkpoint."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from normscope.config.compiled import MODELS_OPTIMIZER
from normscope.config.components import build, locate
from normscope.errors import UserError
from normscope.internals.keras import skip_replica_sum, slot_prefix, variable_index
from normscope.patterns import matches, require_matches
from normscope.runtime.groups import Group
from normscope.runtime.network import Network
from normscope.training.compiled_parts import optimizer_of
from normscope.training.fused_adam import fuse_update
from normscope.training.muon import Muon

Variables = Mapping[str, keras.Variable]

SHARD_MARK = "#"  # `<name>#1` is the second shard of a table on parameter servers.
_ADAM_STEPS = {  # A class that derives from one of these may have another formula.
    keras.optimizers.Adam: "update_step",
    keras.optimizers.AdamW: "update_step",
    Muon: "adam_step",
}
_ELEMENTWISE = ("SGD", "Adam", "AdamW", "Adamax", "Nadam", "RMSprop", "Adagrad", "Adadelta", "Lion")


def new_optimizer(group: Group, network: Network) -> keras.optimizers.Optimizer:
    """Without any slots yet."""
    component = group.settings.component
    extra: dict[str, Any] = {"learning_rate": group.settings.learning_rate}
    if component["_target_"] == MODELS_OPTIMIZER:
        extra["compiled"] = optimizer_of(network)
    try:
        optimizer = build(group.key, component, **extra)
    except (TypeError, ValueError) as error:
        kind = component.get("keras_class", component["_target_"])
        raise UserError(f"{group.key}: {kind} refuses: {error}") from None
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise UserError(
            f"{group.key}._target_ is {component['_target_']}, but should be a Keras optimizer."
        )
    return optimizer


def build_optimizer(group: Group, network: Network) -> keras.optimizers.Optimizer:
    optimizer, weights = new_optimizer(group, network), network.trainable
    own = [weights[name] for name in group.variables]
    if spared := [weights[name] for name in undecayed(group, network)]:
        optimizer.exclude_from_weight_decay(var_list=spared)
    optimizer.build(own)
    if isinstance(optimizer, Muon):
        optimizer.choose_kernels(group, network)
    if type(optimizer) in _ADAM_STEPS:
        fuse_update(optimizer, _ADAM_STEPS[type(optimizer)])
    if group.factors:
        _scale_steps(optimizer, [rate_factor(group, name) for name in group.variables])
    if group.settings.like_fit:
        _add_rows_in_order(optimizer)
    skip_replica_sum(optimizer)  # The step has summed the gradients already.
    return optimizer


def rate_factor(group: Group, name: str) -> float:
    return group.factors.get(name.partition(SHARD_MARK)[0], 1.0)


def _scale_steps(optimizer: keras.Optimizer, factors: list[float]) -> None:
    """Decoupled weight decay is no part of that step, and so stays the same at any width."""
    plain = optimizer.update_step

    def update_step(gradient: Any, variable: Any, rate: Any) -> None:
        factor = factors[variable_index(optimizer, variable)]
        plain(gradient, variable, rate if factor == 1 else tf.convert_to_tensor(rate) * factor)

    optimizer.update_step = update_step


def _add_rows_in_order(optimizer: keras.Optimizer) -> None:
    """TensorFlow's threads scatter rows in any order, and a resume would round differently."""
    add, subtract = optimizer.assign_add, optimizer.assign_sub
    optimizer.assign_add = lambda variable, value: add(variable, tf.convert_to_tensor(value))
    optimizer.assign_sub = lambda variable, value: subtract(variable, tf.convert_to_tensor(value))


def undecayed(group: Group, network: Network) -> list[str]:
    patterns, weights = group.settings.weight_decay_exclude, network.trainable
    require_matches(f"{group.key}.weight_decay_exclude", patterns or (), network.weights)

    def is_spared(name: str) -> bool:
        if patterns is None:  # Biases and norm scales are the variables with fewer than two axes.
            return len(weights[name].shape) < 2
        return matches(name.partition(SHARD_MARK)[0], patterns)

    return [name for name in group.variables if is_spared(name) or name in network.variational]


def can_update_by_row(group: Group) -> bool:
    """Whether a table may be cut up. It is no kernel, so under Muon it takes Adam's step."""
    rule = locate(group.key, group.settings.component["_target_"])
    return rule is Muon or any(rule is getattr(keras.optimizers, name) for name in _ELEMENTWISE)


def named_slots(
    group: Group, optimizer: keras.optimizers.Optimizer, weights: Variables
) -> dict[str, keras.Variable]:
    """Names slots `<variable>/<slot>`, which Keras spells `<its path, flattened>_<slot>`."""
    owners: dict[str, list[str]] = {}
    for name in group.variables:
        owners.setdefault(slot_prefix(weights[name]), []).append(name)
    prefix = f"groups/{group.name}/" if group.name else ""
    slots: dict[str, keras.Variable] = {}
    for slot in optimizer.variables:
        if slot is optimizer.learning_rate:
            continue  # The schedule sets it at every step.
        # Paths and slot names both hold underscores, so the longest path that fits is taken.
        words, names = slot.name.split("_"), []
        for length in range(len(words), 0, -1):
            path, kind = "_".join(words[:length]), "_".join(words[length:]) or "slot"
            names += [f"{owner}/{kind}" for owner in owners.get(path, ())]
        names += [prefix + slot.name, f"{prefix}{slot.name}_{len(slots)}"]  # Such as `iteration`.
        slots[next(name for name in names if name not in slots)] = slot
    return slots
