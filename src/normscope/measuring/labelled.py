"""Examples with their targets and their loss, on which made-up outputs can be tried."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from normscope.interface import Array, Arrays, LossKind

_TRIED_VALUES = 2**18  # Of an output that a loss is called on many times.


@dataclass(frozen=True)
class Head:
    """An output of the model and the loss that is put on it."""

    loss: str
    kind: LossKind
    from_logits: bool
    layer: str
    functions: tuple[str, ...]


@dataclass(frozen=True)
class Labelled:
    """The targets of some examples, and what the loss makes of outputs for them."""

    targets: Array
    weights: Array | None  # Over the targets' leading axes. 0 where a target does not count.
    output_shape: tuple[int, ...]
    loss: Callable[[Arrays, Array], float]  # From `data` and outputs.
    data: Arrays = field(default_factory=dict)  # All that the loss reads, a row for each example.

    def loss_of(self, outputs: Array) -> float:
        return self.loss(self.data, np.broadcast_to(outputs, self.output_shape).astype("f4"))

    @property
    def width(self) -> int:
        return self.output_shape[-1] if len(self.output_shape) > 1 else 1

    @property
    def is_like_outputs(self) -> bool:
        return self.targets.size == math.prod(self.output_shape)

    def element_weights(self) -> Array:
        """In the targets' shape, with 0 where a target is not finite."""
        weights, given = np.isfinite(self.targets).astype(float), self.weights
        while given is not None and given.ndim > weights.ndim and given.shape[-1] == 1:
            given = given[..., 0]
        if given is not None and given.ndim <= weights.ndim:
            given = given.reshape(given.shape + (1,) * (weights.ndim - given.ndim))
            if all(given.shape[axis] in (1, size) for axis, size in enumerate(weights.shape)):
                weights = weights * given
        return weights

    def as_rows(self) -> tuple[Array, Array]:
        """Targets that are like outputs and their weights, as [places, width]."""
        values = np.nan_to_num(self.targets.astype(float), posinf=0, neginf=0)
        return values.reshape(-1, self.width), self.element_weights().reshape(-1, self.width)

    def as_labels(self) -> tuple[Array, Array] | None:
        """Class numbers and their weights as [places, labels of each], if they can be that."""
        places = math.prod(self.output_shape) // self.width
        if self.width == 1 or self.targets.size % places:
            return None
        labels = np.nan_to_num(self.targets).reshape(places, -1)
        weights = self.element_weights().reshape(places, -1)
        is_valid = (labels >= 0) & (labels < self.width) & (labels == np.round(labels))
        if (weights[~is_valid] > 0).any():
            return None
        return np.where(is_valid, labels, 0).astype(int), weights


def joint_weights(factors: Sequence[Array | None]) -> Array | None:
    """The product of masks and weights, each of which covers some leading axes."""
    given = [np.asarray(factor, np.float32) for factor in factors if factor is not None]
    rank = max((factor.ndim for factor in given), default=0)
    padded = [factor.reshape(factor.shape + (1,) * (rank - factor.ndim)) for factor in given]
    return reduce(np.multiply, padded) if given else None


def small_sample(batches: Sequence[Labelled], fewest: int = 4) -> Labelled:
    """The first examples in one batch, few enough to try many outputs on."""
    first = batches[0]
    rows = max(_TRIED_VALUES // math.prod(first.output_shape[1:]), fewest)
    alike = [batch for batch in batches if _shapes(batch) == _shapes(first)]
    alike = alike[: math.ceil(rows / len(first.targets))]

    def joined(parts: list[Array | None]) -> Array:
        return np.concatenate([part[:rows] for part in parts if part is not None])[:rows]

    targets = joined([batch.targets for batch in alike])
    return replace(
        first,
        targets=targets,
        weights=None if first.weights is None else joined([batch.weights for batch in alike]),
        output_shape=(len(targets), *first.output_shape[1:]),
        data={key: joined([batch.data[key] for batch in alike]) for key in first.data},
    )


def _shapes(batch: Labelled) -> object:
    """Sequences may be of another length in each batch."""
    return batch.output_shape[1:], {key: values.shape[1:] for key, values in batch.data.items()}
