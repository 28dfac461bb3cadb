"""How each variable has grown since the base model, which `optimizer.base_model` describes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from math import log, prod
from pathlib import Path
from typing import Any, NamedTuple

import keras

from normscope.config.base_model import base_model_of
from normscope.config.checks import with_built_in_types
from normscope.config.schema import VariationalConfig
from normscope.errors import UserError, some_of
from normscope.internals.keras import restart_automatic_names
from normscope.internals.keras_making import fetching_no_weights, loading_no_weights
from normscope.measuring.kernels import is_kernel, layout_of
from normscope.runs.checkpoints import Checkpoint
from normscope.runs.progress import Progress
from normscope.runtime.devices import Devices
from normscope.runtime.lookups import lookup_arrays, putting_back
from normscope.runtime.network import Network
from normscope.runtime.wiring import Use


class Growth(NamedTuple):
    """Each number is the model's divided by the base model's."""

    fan_in: float  # The terms of the sum that an entry takes part in. A bias or a table has one.
    fan_out: float  # The number of those sums.
    multiplier: float  # The constant by which the model multiplies the variable before using it.
    is_tied: bool  # It has another use, as a table or transposed, whose fan-in grows less.


class BaseNetwork(Network):
    """Only looked at. `names` gives its name for each variable of the `network` that trains."""

    def __init__(self, network: Network) -> None:
        config = network.config.model_copy(deep=True)
        config.model = base_model_of(config, with_built_in_types(config.model_dump())["model"])
        config.trainer.train_only, config.trainer.freeze = [], []
        config.optimizer.groups, config.optimizer.layer_decay = {}, None
        config.variational = VariationalConfig()
        self.loaded: set[int] = set()  # The ids of variables that the model's code wanted to load.
        vocabularies = Checkpoint(Path(), lookup_arrays(network), Progress(), [])
        devices = Devices(config.hardware, owns_process=False)
        restart_automatic_names()
        try:
            with putting_back(vocabularies), loading_no_weights(self._skip), fetching_no_weights():
                super().__init__(config, network.data_sizes, network.example, devices)
        except Exception as error:  # The user's code may raise anything.
            reason = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            raise UserError(
                f"The model of optimizer.base_model cannot be built: {reason}"
            ) from error
        self.names = _corresponding(network, self)

    def _skip(self, *arguments: Any) -> None:
        layers = [layer for layer in arguments if isinstance(layer, keras.Layer)]
        self.loaded |= {id(weight) for layer in layers for weight in layer.weights}

    def _adapt_layers(self, replicas: int) -> None:
        """A factory may give both models the same layer, which must go on serving the first."""


def growth_of(name: str, network: Network, base: BaseNetwork) -> Growth:
    """Of several uses, the one whose fan-in has changed most counts."""
    theirs = base.names[name]
    uses = zip(_uses(name, network), _uses(theirs, base), strict=False)
    ratios = [(new.fan_in / old.fan_in, new.multiplier / old.multiplier) for new, old in uses]
    fan_in, multiplier = max(ratios, key=lambda pair: abs(log(pair[0])))
    size = prod(network.weights[name].shape) / prod(base.weights[theirs].shape)
    is_table = name in network.wiring.tables and not is_kernel(name, network.weights[name].shape)
    is_tied = fan_in != 1 and (is_table or any(other != fan_in for other, _ in ratios))
    return Growth(fan_in, size / fan_in, multiplier, is_tied)


def _uses(name: str, network: Network) -> list[Use]:
    """A pass shows how a variable is used, whatever its name. Failing that, its layer does."""
    shape, wiring, layer = network.weights[name].shape, network.wiring, network.layer_of(name)
    is_convolution = hasattr(layer, "kernel_size")  # Its ops may depend on its size.
    if wiring.products.get(name) and not is_convolution:
        return wiring.products[name]
    is_summed = is_kernel(name, shape) or name in wiring.products
    fan_in = layout_of(name, shape, layer).fan_in if is_summed else 1
    return [Use(fan_in, wiring.multipliers.get(name, 1.0))]


def _corresponding(network: Network, base: Network) -> dict[str, str]:
    own = _by_place(name for name in network.weights if name not in network.variational.scales)
    theirs = _by_place(base.weights)

    def has_match(place: str) -> bool:
        if place not in own or place not in theirs:
            return False
        return network.weights[own[place]].ndim == base.weights[theirs[place]].ndim

    if odd := [name for place, name in (theirs | own).items() if not has_match(place)]:
        raise UserError(
            f"The model of optimizer.base_model has {len(theirs)} variables and the run's has "
            f"{len(own)}, and these have no counterpart: {some_of(odd, 4)}. The two should differ "
            "only in width, so give both the same depth and the same kinds of layers."
        )
    return {name: theirs[place] for place, name in own.items()}


def _by_place(names: Iterable[str]) -> dict[str, str]:
    """`dense_7` counts as the so-manieth `dense` of its parent, since Keras numbers as it goes."""
    namesakes: dict[str, list[str]] = defaultdict(list)
    found = {}
    for name in names:
        place = ""
        for part in name.split("/"):
            place += "/" + re.sub(r"_\d+$", "", part)
            if part not in namesakes[place]:
                namesakes[place].append(part)
            place += f" {namesakes[place].index(part)}"
        found[place] = name
    return found
