"""What the rules read, and the windows that they look through."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from normscope.diagnosis.curves import Curve, Curves
from normscope.diagnosis.layer_history import Layers, gradient_norms, update_ratios
from normscope.diagnosis.outcome import Outcome, first, late
from normscope.interface import Array
from normscope.runs.task import Layer, TaskDescription

SUSTAINED = 3  # Logged steps in a row. One odd batch is no finding.
_PATIENCE = 2000  # Steps. A run that still goes on may be on a plateau until then.


@dataclass(frozen=True)
class Evidence:
    curves: Curves
    order: Mapping[str, Sequence[str]]
    task: TaskDescription
    config: Mapping[str, Any]
    state: Mapping[str, Any]
    has_ended: bool

    @property
    def variable_order(self) -> Sequence[str]:
        return self.order.get("variables", ())

    @property
    def activation_order(self) -> Sequence[str]:
        return self.order.get("activations", ())

    @property
    def knows_order(self) -> bool:
        return bool(self.variable_order)

    @property
    def first_step(self) -> int:
        return int(self.curves.steps[0])

    @property
    def had_time(self) -> bool:
        """Whether the run can be judged by what it has not learnt."""
        return self.has_ended or self.outcome.steps >= _PATIENCE

    @cached_property
    def outcome(self) -> Outcome:
        return Outcome(self.curves, self.task)

    def advice(self, *, train: str, watch: str) -> str:
        """In config keys for a run of `train`, and in Keras' arguments for a watched one."""
        return watch if self.state.get("watched") else train

    def change_rate(self, verb: str) -> str:
        """The start of a sentence, such as `Lower optimizer.learning_rate from 0.1`."""
        key = self.advice(train="optimizer.learning_rate", watch="the optimizer's learning_rate")
        rate = (self.config.get("optimizer") or {}).get("learning_rate")
        logged = self.curves["optimizer/learning_rate"].values
        if self.state.get("watched") and len(logged):
            rate = float(logged.max())
        return f"{verb} {key} from {rate:.3g}" if isinstance(rate, int | float) else f"{verb} {key}"

    def at_start(self, collection: str) -> dict[str, float]:
        """The first value of each curve of a collection, in the order of the forward pass."""
        return {n: first(self.curves[f"{collection}/{n}"]) for n in self._in_order(collection)}

    def at_end(self, collection: str) -> dict[str, float]:
        return {n: late(self.curves[f"{collection}/{n}"]) for n in self._in_order(collection)}

    def layer(self, path: str) -> Layer:
        return self.task.layers.get(path, Layer(kind=""))

    @cached_property
    def output_layers(self) -> set[str]:
        """Those that give an output, or the last one if the run does not say."""
        named = {term.layer for term in self.task.terms.values()}
        inner = [name for name in self.activation_order if name.partition("/")[0] != "output"]
        leaves = [n for n in inner if not any(o.startswith(f"{n}/") for o in self.task.layers)]
        return named or set(leaves[-1:])

    @cached_property
    def trained_layers(self) -> set[str]:
        """Those that get gradients, with the layers that hold them."""
        names = [name.split("/") for name in self.curves.names("gradients")]
        return {"/".join(parts[:end]) for parts in names for end in range(1, len(parts))}

    @cached_property
    def ends(self) -> set[str]:
        """The outputs of the model, or of its parts if only those are called."""
        names = {name.partition("/call_")[0] for name in self.activation_order}
        outputs = {name for name in names if name.partition("/")[0] == "output"}
        return outputs or {name for name in names if "/" not in name}

    @cached_property
    def towers(self) -> set[str]:
        """The outputs of a part that runs on both sides of a pair or a triplet."""
        calls = [name for name in self.activation_order if name.endswith("/call_1")]
        outermost = [name for name in calls if name.count("/") == 1 and name != "input/call_1"]
        return set() if self.outcome.is_adversarial else set(outermost[-1:])

    @cached_property
    def median_update(self) -> Curve:
        steps, names, _, ratios = self.updates
        ratios = np.where(ratios == 1, 0, ratios)  # Exactly 1 is a kernel that has just left zero.
        return Curve(steps, np.median(ratios, axis=1) if names else np.zeros(0))

    @cached_property
    def travel(self) -> float:
        """An estimate of all the median layer's updates together, over its norm."""
        steps, median = self.median_update
        if len(steps) < 2:
            return float("nan")
        return float(np.maximum(median[1:], median[:-1]) @ np.diff(steps))

    def _in_order(self, collection: str) -> list[str]:
        layers = [name.rpartition("/")[0] for name in self.variable_order]
        called = [name.partition("/call_")[0] for name in self.activation_order]
        names = self.curves.names(collection)
        order = layers if set(names) <= set(layers) else called
        ranks = {name: rank for rank, name in enumerate(dict.fromkeys(order))}
        return sorted(names, key=lambda name: ranks.get(name, len(ranks)))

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


def onset_of_lasting(condition: Array) -> int | None:
    """Where the stretch begins that reaches the end of the history, if it is long enough."""
    row = start_of_stretch(condition, len(condition))
    return row if len(condition) - row >= SUSTAINED else None


def and_others(names: Sequence[str], place: str) -> str:
    """A sentence about the layers that share the trouble of `place`, if any do."""
    others = [name for name in names if name != place]
    if not others:
        return ""
    if len(others) == 1:
        return f" The same holds for {others[0]}."
    return f" The same holds for {len(others)} more layers, from {others[0]} to {others[-1]}."
