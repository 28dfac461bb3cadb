"""What the rules read, and the windows that they look through."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from normscope.interface import Array
from normscope.review.curves import Curves
from normscope.review.layer_history import Layers, gradient_norms, update_ratios

SUSTAINED = 3  # Logged steps in a row. One odd batch is no finding.


class Evidence:
    def __init__(self, curves: Curves, order: Mapping[str, Sequence[str]]) -> None:
        self.curves, self.variable_order = curves, order.get("variables", ())
        self.activation_order = order.get("activations", ())
        self.knows_order = bool(self.variable_order)

    @cached_property
    def gradients(self) -> Layers:
        return gradient_norms(self.curves, self.variable_order)

    @cached_property
    def updates(self) -> Layers:
        return update_ratios(self.curves, self.variable_order)


def held(condition: Array, length: int = SUSTAINED) -> Array:
    """For each row, whether `condition` [steps, ...] holds there and in the next rows."""
    if len(condition) < length:
        return np.zeros((0, *condition.shape[1:]), bool)
    return np.asarray(sliding_window_view(condition, length, axis=0).all(axis=-1))


def first_row(condition: Array) -> int | None:
    """The first row of `condition` [steps, ...] in which anything holds."""
    rows = np.nonzero(condition)[0]
    return int(rows[0]) if len(rows) else None


def start_of_stretch(condition: Array, row: int) -> int:
    """Walks back from `row` for as long as `condition` [steps] holds."""
    while row > 0 and condition[row - 1]:
        row -= 1
    return row


def and_others(names: Sequence[str], place: str) -> str:
    """A sentence about the layers that share the trouble of `place`, if any do."""
    others = [name for name in names if name != place]
    if not others:
        return ""
    if len(others) == 1:
        return f" The same holds for {others[0]}."
    return f" The same holds for {len(others)} more layers, from {others[0]} to {others[-1]}."
