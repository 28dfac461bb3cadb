"""The best prediction that ignores the input. A model that does no better has learnt nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from normscope.interface import Array, LossKind

# By the name of the function in `keras.losses`. Any other loss is of the kind "other".
LOSS_KINDS: dict[str, LossKind] = {
    "mean_squared_error": "squared",
    "mean_absolute_error": "absolute",
    "huber": "absolute",
    "log_cosh": "absolute",
    "binary_crossentropy": "binary",
    "binary_focal_crossentropy": "binary",
    "categorical_crossentropy": "categorical",
    "categorical_focal_crossentropy": "categorical",
    "kl_divergence": "categorical",
    "sparse_categorical_crossentropy": "sparse",
}

_KEPT_VALUES = 2**19
_EDGE = 1e-6  # Keeps a probability's logarithm finite.


@dataclass(frozen=True)
class Labelled:
    """The targets of some examples, and what the loss makes of outputs for them."""

    targets: Array
    weights: Array | None  # Over the targets' leading axes. 0 where a target does not count.
    output_shape: tuple[int, ...]
    loss_of: Callable[[Array], float]


class BestConstant:
    """For the usual losses, the mean or the median of the targets is known to be the best.

    The real loss chooses between them, and between their forms as probabilities and as logits.
    """

    def __init__(self, kind: LossKind) -> None:
        self._kind = kind
        self._seen: list[Labelled] = []
        self._candidates: list[Array] | None = None

    def fit(self, batch: Labelled) -> None:
        """Further batches are passed over once there are enough."""
        if len(self._seen) < 64 and sum(seen.targets.size for seen in self._seen) < _KEPT_VALUES:
            self._seen.append(batch)
            self._candidates = None

    def loss_on(self, batch: Labelled) -> float | None:
        """Fair only for a batch that was not fitted. Before any was, it stands for itself."""
        if self._candidates is None or not self._seen:
            self._candidates = _candidates(self._kind, self._seen or [batch])
        fitting = [c for c in self._candidates if _fits(c, batch.output_shape)]
        losses = [
            batch.loss_of(np.broadcast_to(c, batch.output_shape).astype("f4")) for c in fitting
        ]
        finite = [index for index, loss in enumerate(losses) if math.isfinite(loss)]
        if not finite:
            return None
        best = min(finite, key=losses.__getitem__)
        self._candidates = [fitting[best]] if self._seen else None  # Later calls try only this one.
        return losses[best]


def element_weights(batch: Labelled) -> Array:
    """In the targets' shape, with 0 where a target is not finite."""
    weights = np.isfinite(batch.targets).astype(float)
    given = batch.weights
    if given is not None and given.ndim <= weights.ndim:
        given = given.reshape(given.shape + (1,) * (weights.ndim - given.ndim))
        if all(given.shape[axis] in (1, size) for axis, size in enumerate(weights.shape)):
            weights = weights * given
    return weights


def _candidates(kind: LossKind, batches: list[Labelled]) -> list[Array]:
    """Each has the last axis of the output, or all its axes but the first."""
    shape = batches[0].output_shape
    width = shape[-1] if len(shape) > 1 else 1
    targets = [np.nan_to_num(batch.targets.astype(float), posinf=0, neginf=0) for batch in batches]
    weights = [element_weights(batch) for batch in batches]
    if kind == "sparse" or (
        kind == "other" and targets[0].size * width == math.prod(shape) > targets[0].size
    ):
        labels, counts = (np.concatenate([a.ravel() for a in part]) for part in (targets, weights))
        is_valid = (labels >= 0) & (labels < width)
        found = np.bincount(labels[is_valid].astype(int), counts[is_valid], width)
        # Many classes are seen rarely or never, so an even share is worth trying too.
        centres = [(found + 0.5) / (found + 0.5).sum(), np.full(width, 1 / width)]
    elif targets[0].size == math.prod(shape):
        rows, counts = (
            np.concatenate([a.reshape(-1, width) for a in part]) for part in (targets, weights)
        )
        centres = [_mean(rows, counts)]
        if kind in ("absolute", "other"):
            centres.append(
                np.median(rows[counts.any(axis=1)], axis=0) if counts.any() else centres[0]
            )
        if len(shape) > 2 and all(batch.output_shape[1:] == shape[1:] for batch in batches):
            centres.append(_mean(rows.reshape(-1, *shape[1:]), counts.reshape(-1, *shape[1:])))
    else:
        centres = [np.full(width, np.mean(targets[0]))]
    if len(shape) == 1:
        centres = [centre.reshape(()) for centre in centres]
    if kind in ("squared", "absolute"):
        return centres
    shares = [np.clip(centre, _EDGE, 1 - _EDGE) for centre in centres]
    return [*centres, *(np.log(p) for p in shares), *(np.log(p / (1 - p)) for p in shares)]


def _mean(values: Array, weights: Array) -> Array:
    return np.asarray((values * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-30))


def _fits(constant: Array, shape: tuple[int, ...]) -> bool:
    """Sequences may be of another length in each batch."""
    return shape[len(shape) - constant.ndim :] == constant.shape
