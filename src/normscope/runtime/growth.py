"""How each variable has grown since the base model, which `optimizer.base_model` describes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from math import prod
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


class Growth(NamedTuple):
    """Each is the model's divided by the base model's."""

    fan_in: float  # The terms of the sum that an entry takes part in. A bias or a table has one.
    fan_out: float  # The number of those sums.
    multiplier: float  # The constant by which the model multiplies the variable before using it.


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
    now, before = _sizes(name, network), _sizes(base.names[name], base)
    return Growth(*(size / earlier for size, earlier in zip(now, before, strict=True)))


def _sizes(name: str, network: Network) -> tuple[int, float, float]:
    """A pass shows how a variable is used, whatever its name. Failing that, its layer does."""
    shape, wiring = network.weights[name].shape, network.wiring
    layer = network.layer_of(name)
    fan_in = None if hasattr(layer, "kernel_size") else wiring.sums.get(name)
    if fan_in is None:
        is_summed = is_kernel(name, shape) or name in wiring.sums
        fan_in = layout_of(name, shape, layer).fan_in if is_summed else 1
    return fan_in, prod(shape) / fan_in, wiring.multipliers.get(name, 1.0)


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
