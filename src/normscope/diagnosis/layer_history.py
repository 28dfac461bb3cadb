"""A run's per-variable curves, joined by layer and put in the order of the forward pass."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from normscope.diagnosis.curves import Curves
from normscope.interface import Array
from normscope.runs import tags


class Layers(NamedTuple):
    """`values` is [steps, layers]. `tags` has the curve of each layer's main variable."""

    steps: Array
    names: list[str]
    tags: list[str]
    values: Array


def gradient_norms(curves: Curves, order: Sequence[str]) -> Layers:
    """The joint norm of each layer's variables. An offset alone may well have no gradient."""
    layers = _variables_by_layer(curves, tags.GRADIENTS, order)
    steps, values = curves.table(
        [f"{tags.GRADIENTS}/{name}" for own in layers.values() for name in own]
    )
    starts = np.cumsum([0, *map(len, layers.values())])[:-1]
    joint = np.sqrt(np.add.reduceat(values**2, starts, axis=1)) if layers else values
    main_tags = [f"{tags.GRADIENTS}/{own[0]}" for own in layers.values()]
    return Layers(steps, list(layers), main_tags, joint)


def update_ratios(curves: Curves, order: Sequence[str]) -> Layers:
    """Of each layer's main variable. Offsets start at zero, where any update is a large share."""
    layers = _variables_by_layer(curves, tags.UPDATES, order)
    layers = {name: own for name, own in layers.items() if not is_offset(own[0])}
    main_tags = [f"{tags.UPDATES}/{own[0]}" for own in layers.values()]
    steps, values = curves.table(main_tags)
    return Layers(steps, list(layers), main_tags, values)


def is_offset(variable: str) -> bool:
    return variable.rpartition("/")[2] in ("bias", "beta")


def _variables_by_layer(
    curves: Curves, collection: str, order: Sequence[str]
) -> dict[str, list[str]]:
    ranks = {name: rank for rank, name in enumerate(order)}
    layers = defaultdict(list)
    for name in sorted(curves.names(collection), key=lambda name: ranks.get(name, len(ranks))):
        layers[name.rpartition("/")[0] or name].append(name)
    return {layer: sorted(own, key=is_offset) for layer, own in layers.items()}
