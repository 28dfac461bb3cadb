"""What the rules read, and the windows that they look through."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from normscope.config.fields import flatten
from normscope.diagnosis.curves import Curve, Curves
from normscope.diagnosis.outcome import Outcome
from normscope.interface import Array
from normscope.runs import tags
from normscope.runs.examples import KeptExamples
from normscope.runs.task import Layer, TaskDescription

SUSTAINED = 3  # Logged steps in a row. One odd batch is no finding.
UPDATE_TAGS = (tags.UPDATES, tags.WEIGHTS, tags.KERNEL_GAIN)  # What `Evidence.updates` reads.
_FEWEST_STEPS = 10
_PATIENCE = 2000  # Steps. A run that still goes on may be on a plateau until then.
_SMALL_SIZE = 0.5  # A kernel's gain, or another variable's norm. Most start above it.


class Layers(NamedTuple):
    """`values` is [steps, layers]. `tags` has the curve of each layer's main variable."""

    steps: Array
    names: list[str]
    tags: list[str]
    values: Array


@dataclass(frozen=True)
class Evidence:
    """All rules share `outcome`. The properties read `curves`, so a rule declares their tags."""

    curves: Curves
    outcome: Outcome
    task: TaskDescription
    variable_order: Sequence[str]  # From the input to the output. Empty if it is not known.
    activation_order: Sequence[str]
    config: Mapping[str, Any]
    state: Mapping[str, Any]
    has_ended: bool
    examples: KeptExamples

    def between(self, start: int, end: int) -> Self:
        """Of the steps from `start` to `end` alone. A stretch that another follows has ended."""
        curves = self.curves.until(end, since=start)
        has_ended = self.has_ended or end < self.curves.steps[-1]
        return replace(self, curves=curves, outcome=Outcome(curves, self.task), has_ended=has_ended)

    @property
    def first_step(self) -> int:
        return int(self.curves.steps[0])

    def onset(self, step: int) -> int | None:
        """For `finding`: what is there from the first step on concerns the whole run."""
        return None if step == self.first_step else int(step)

    @property
    def had_time(self) -> bool:
        """Whether the run can be judged by what it has not learnt. A quick try cannot."""
        return self.outcome.steps >= (_FEWEST_STEPS if self.has_ended else _PATIENCE)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What an override can change, by dotted key. A watched run has no such settings."""
        return {} if self.state.get("watched") else flatten(self.config)

    def is_batch_to_blame(self, step: int) -> bool | None:
        """Whether examples account for a spike or a NaN at `step`. None if that is not known."""
        blame = self.examples.behind(step)
        return bool(blame.count) if blame and (blame.count or blame.batch_size) else None

    def at_start(self, collection: str) -> dict[str, float]:
        """The first value of each curve of a collection, in the order of the forward pass."""
        return {n: self.curves[f"{collection}/{n}"].first for n in self._in_order(collection)}

    def at_end(self, collection: str) -> dict[str, float]:
        return {n: self.curves[f"{collection}/{n}"].late_mean for n in self._in_order(collection)}

    def layer(self, path: str) -> Layer:
        return self.task.layers.get(path, Layer(kind=""))

    def layers_of_kind(self, *kinds: str) -> list[str]:
        return [path for path, layer in self.task.layers.items() if layer.kind in kinds]

    @cached_property
    def output_layers(self) -> set[str]:
        """Those that give an output, or the last one if the run does not say."""
        named = {*self.task.output_layers, *(term.layer for term in self.task.terms.values())}
        inner = [name for name in self.activation_order if name.partition("/")[0] != "output"]
        leaves = [n for n in inner if not any(o.startswith(f"{n}/") for o in self.task.layers)]
        return named or set(leaves[-1:])

    @cached_property
    def trained_layers(self) -> set[str]:
        """Those that get gradients, with the layers that hold them."""
        names = [name.split("/") for name in self.curves.names(tags.GRADIENTS)]
        return {"/".join(parts[:end]) for parts in names for end in range(1, len(parts))}

    @cached_property
    def gradients(self) -> Layers:
        """The joint norm of each layer's variables. A bias alone may well have no gradient."""
        layers = self._tags_by_layer(tags.GRADIENTS)
        steps, values = self.curves.table([tag for own in layers.values() for tag in own])
        starts = np.cumsum([0, *map(len, layers.values())])[:-1]
        joint = np.sqrt(np.add.reduceat(values**2, starts, axis=1)) if layers else values
        return Layers(steps, list(layers), [own[0] for own in layers.values()], joint)

    @cached_property
    def updates(self) -> Layers:
        """Of each layer's main variable. A bias starts at zero, where any update is large.

        So may other variables. Their updates are shares of the norm that is usual for them.
        """
        layers = self._tags_by_layer(tags.UPDATES)
        main = {name: own[0] for name, own in layers.items() if not is_bias(own[0])}
        steps, ratios = self.curves.table(list(main.values()))
        ratios[ratios == 1] = 0  # Exactly 1 is logged for a variable that has just left zero.
        for column, (name, tag) in enumerate(main.items()):
            norms_tag = tag.replace(tags.UPDATES, tags.WEIGHTS, 1)
            norms = self.curves[norms_tag].finite()
            if len(norms.steps):
                share = np.interp(steps, *norms) / self._lowest_usual_norm(name, norms_tag)
                small = share < 1
                ratios[small, column] = ratios[small, column].clip(max=1) * share[small]
        return Layers(steps, list(main), list(main.values()), ratios)

    @cached_property
    def median_update(self) -> Curve:
        steps, names, _, ratios = self.updates
        return Curve(steps, np.median(ratios, axis=1) if names else np.zeros(0))

    @cached_property
    def total_update(self) -> float:
        """An estimate of the sum of all the median layer's updates, over its norm."""
        steps, median = self.median_update
        if len(steps) < 2:
            return float("nan")
        return float(np.maximum(median[1:], median[:-1]) @ np.diff(steps))

    def _lowest_usual_norm(self, layer: str, norms_tag: str) -> float:
        """A gain is from before its step and a norm from after it, so growth raises their ratio."""
        norms, gains = self.curves.table([norms_tag, f"{tags.KERNEL_GAIN}/{layer}"]).values.T
        known = (norms > 0) & (gains > 0)
        return _SMALL_SIZE * float((norms[known] / gains[known]).min() if known.any() else 1)

    def _in_order(self, collection: str) -> list[str]:
        layers = [name.rpartition("/")[0] for name in self.variable_order]
        called = [name.partition("/call_")[0] for name in self.activation_order]
        names = self.curves.names(collection)
        return sorted_like(layers if set(names) <= set(layers) else called, names)

    def _tags_by_layer(self, collection: str) -> dict[str, list[str]]:
        """In the order of the forward pass, and in each layer with the biases last."""
        layers = defaultdict(list)
        for name in sorted_like(self.variable_order, self.curves.names(collection)):
            layers[name.rpartition("/")[0] or name].append(f"{collection}/{name}")
        return {layer: sorted(own, key=is_bias) for layer, own in layers.items()}


def is_bias(variable: str) -> bool:
    return variable.rpartition("/")[2] in ("bias", "beta")


def sustained(condition: Array, length: int = SUSTAINED) -> Array:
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


def sorted_like(order: Sequence[str], names: list[str]) -> list[str]:
    """Names that `order` lacks come last."""
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(order))}
    return sorted(names, key=lambda name: ranks.get(name, len(ranks)))
