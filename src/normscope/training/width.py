"""Rates that carry over width: the maximal update parametrisation (Yang et al., 2022).

A step should move each layer's output as far as it does in the base model. An update lines up
with the inputs that caused it, so its effect grows with the fan-in, and not with the root of that.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from math import isclose, log, prod

import keras
import numpy as np

from normscope.config.components import model_file
from normscope.errors import UserError, some_of
from normscope.internals.keras import undisturbed
from normscope.runtime.groups import Group
from normscope.runtime.growth import BaseNetwork, Growth, growth_of
from normscope.runtime.network import Network
from normscope.training.muon import Muon
from normscope.training.optimizers import new_optimizer

# Each entry's step is about the rate, however large its gradient is.
_NORMALIZING = ("Adam", "AdamW", "Adamax", "Nadam", "RMSprop", "Lion")
_KNOWN = (*(getattr(keras.optimizers, name) for name in (*_NORMALIZING, "SGD")), Muon)


@dataclass
class Scaling:
    """Factors by variable, without those that are 1."""

    rates: dict[str, float] = field(default_factory=dict)
    initial_values: dict[str, float] = field(default_factory=dict)
    tied: list[str] = field(default_factory=list)

    def describe(self, *, is_start: bool) -> str:
        if not self.rates:
            lines = ["optimizer.base_model leaves every rate as it is."]
        else:
            lines = ["optimizer.base_model multiplies the rates of these variables:"]
            lines += _by_factor(self.rates)
        if self.tied:
            lines.append(
                "Tied weights get the rate of the use whose fan-in has changed, which is too slow "
                f"for their other use in a wider model: {some_of(self.tied)}."
            )
        if self.initial_values and is_start:
            lines.append("The initial values of these are multiplied (optimizer.scale_init):")
            lines += _by_factor(self.initial_values)
        return "\n".join(lines)


def scale_to_width(network: Network) -> Scaling:
    """Gives the groups their factors, and scales the initial weights if that is asked or needed.

    This comes before any weights are loaded, which therefore stay as they were trained.
    """
    config, scaling = network.config, Scaling()
    with undisturbed():
        optimizers = {group.name: new_optimizer(group, network) for group in network.groups}
        _refuse_unknown_rules(network.groups, optimizers)
        base = BaseNetwork(network)
        for group in network.groups:
            optimizer, scales_init = optimizers[group.name], config.optimizer.scale_init
            if scales_init is None:  # The output kernel sets the size of every gradient.
                scales_init = isinstance(optimizer, keras.optimizers.SGD)
            for name in (name for name in group.variables if name in base.names):
                growth = growth_of(name, network, base)
                scaling.rates[name] = _rate_factor(name, growth, optimizer, network, base)
                if growth.is_tied:
                    scaling.tied.append(name)
                elif scales_init and (growth.fan_in, growth.fan_out) != (1, 1):
                    scaling.initial_values[name] = _initial_factor(name, growth, network, base)
    scaling.rates = _without_ones(scaling.rates)
    scaling.initial_values = _without_ones(scaling.initial_values)
    for name, factor in scaling.initial_values.items():
        network.weights[name].assign(network.weights[name].numpy() * factor)
    network.groups = [replace(group, factors=scaling.rates) for group in network.groups]
    return scaling


def _rate_factor(
    name: str, growth: Growth, optimizer: keras.Optimizer, network: Network, base: BaseNetwork
) -> float:
    if isinstance(optimizer, keras.optimizers.SGD):  # Each entry's gradient goes as 1 / fan_out.
        return growth.fan_out / growth.fan_in / growth.multiplier**2
    if isinstance(optimizer, Muon) and (layout := optimizer.layout_in(network, name)):
        # The step's spectral norm is the rate times the root of the matrix's longer side.
        # It should go as the root of fan_out / fan_in, of one matrix if there is a stack.
        theirs = base.names[name]
        earlier = optimizer.matrix_of(theirs, base.weights[theirs].shape, base.layer_of(theirs))
        longer_side = max(layout.shape[-2:]) / max(earlier.shape[-2:])
        fan_out = growth.fan_out * earlier.stack / layout.stack
        return (fan_out / growth.fan_in / longer_side) ** 0.5 / growth.multiplier
    return 1 / growth.fan_in / growth.multiplier


def _initial_factor(name: str, growth: Growth, network: Network, base: BaseNetwork) -> float:
    """Entries go as the inverse root of the fan-in, and an output kernel's as its inverse.

    Both models' are measured, since each initializer does something else with the width.
    """
    weights = network.weights[name], base.weights[base.names[name]]
    own, earlier = (np.sqrt(np.mean(np.square(w.numpy(), dtype=float))) for w in weights)
    if not (own and earlier) or id(weights[1]) in base.loaded or model_file(network.config.model):
        return 1.0
    is_output = isclose(growth.fan_out, 1)
    power = 1 if is_output else 0.5
    factor = float(earlier / own / growth.fan_in**power / growth.multiplier)
    chance = sum(0.5 / prod(w.shape) for w in weights) ** 0.5  # The standard error of log(factor).
    return factor if is_output or abs(log(factor)) > 3 * chance else 1.0


def _refuse_unknown_rules(groups: list[Group], optimizers: dict[str, keras.Optimizer]) -> None:
    """A class that derives from a known one may have another formula."""
    kinds = {group.key: type(optimizers[group.name]) for group in groups}
    if unknown := [f"{kind.__name__} ({key})" for key, kind in kinds.items() if kind not in _KNOWN]:
        raise UserError(
            f"optimizer.base_model has no rule for {some_of(unknown)}. It has rules for Keras' "
            f"{', '.join(_NORMALIZING)} and SGD, and for optimizer=muon. Choose one of those, or "
            "leave out optimizer.base_model."
        )


def _without_ones(factors: dict[str, float]) -> dict[str, float]:
    """A multiplier was read in float32."""
    return {name: f for name, f in factors.items() if not isclose(f, 1, rel_tol=1e-6)}


def _by_factor(factors: dict[str, float]) -> list[str]:
    names = defaultdict(list)
    for name in sorted(factors, key=factors.__getitem__):
        names[f"{factors[name]:.3g}"].append(name)
    return [f"  by {factor}: {some_of(some, 6)}" for factor, some in names.items()]
