"""The loss that is left for a perfect output. Soft targets keep it well above 0."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from normscope.interface import Array
from normscope.measuring.labelled import Labelled
from normscope.measuring.loss_behaviour import SQUASHED_BY, Formula
from normscope.measuring.reach import SQUASHING, logits_of

_NEGLIGIBLE = 0.01  # Of the best constant's loss.
_SMOOTHINGS = (0.02, 0.05, 0.2, 0.3)  # Besides 0 and 0.1.


class _Recipe(NamedTuple):
    """How targets become an output."""

    logits_for: str  # A softmax or a sigmoid, or "" to leave the values as they are.
    smoothing: float = 0.0
    gain: float = 1.0  # Three of ten annotators are enough for a full score.


class PerfectOutput:
    def __init__(self) -> None:
        self._recipe: _Recipe | None = None
        self._is_binary = False

    def fit(
        self, sample: Labelled, formula: Formula, reach: str, chance: float, *, is_exact: bool
    ) -> None:
        """Until a floor is found. `chance` is the constant's loss.

        With `is_exact`, the loss equals the `formula`.
        """
        kind = formula.kind
        has_several = sample.targets.size * sample.width > math.prod(sample.output_shape)
        has_several &= not sample.is_like_outputs  # Labels for each place, as from annotators.
        is_hard = not has_several if kind == "sparse" else np.isin(sample.targets, (0, 1)).all()
        if self._recipe or kind in ("squared", "absolute") or (is_exact and is_hard):
            return
        targets = _as_outputs(sample)
        if targets is None:
            return
        self._is_binary = kind == "binary" or reach == "sigmoid"
        are_shares = targets.min() >= 0 and targets.max() <= 1
        if kind in SQUASHED_BY and not are_shares:
            return
        forms = ["", *SQUASHING] if are_shares and reach not in SQUASHING else [""]
        if kind in SQUASHED_BY and formula.from_logits:
            forms = list(SQUASHING)
        elif kind in SQUASHED_BY:
            forms = [""]
        smoothings = (0.0, 0.1) if are_shares and not is_exact else (0.0,)

        def loss(recipe: _Recipe) -> float:
            found = sample.loss_of(self._made(recipe, targets))
            # Logits are the wrong form for a loss that they take below 0.
            is_sound = math.isfinite(found) and (found >= -1e-5 or not recipe.logits_for)
            return found if is_sound else math.inf

        gains = (1.0, 3.0) if has_several else (1.0,)
        losses = {r: loss(r) for r in map(_Recipe._make, product(forms, smoothings, gains))}
        best = min(losses, key=losses.__getitem__)
        if len(smoothings) > 1 and abs(losses[best]) > _NEGLIGIBLE * abs(chance):
            losses |= {r: loss(r) for r in (best._replace(smoothing=s) for s in _SMOOTHINGS)}
            best = min(losses, key=losses.__getitem__)
        if abs(losses[best]) > _NEGLIGIBLE * abs(chance) + 1e-5 and losses[best] < chance:
            self._recipe = best

    def loss_on(self, batch: Labelled) -> float | None:
        targets = _as_outputs(batch) if self._recipe else None
        if self._recipe is None or targets is None:
            return None
        loss = batch.loss_of(self._made(self._recipe, targets))
        return loss if math.isfinite(loss) else None

    def _made(self, recipe: _Recipe, targets: Array) -> Array:
        values = targets if recipe.gain == 1 else np.minimum(recipe.gain * targets, 1)
        is_one_of_many = targets.ndim > 1 and targets.shape[-1] > 1 and not self._is_binary
        even = 1 / targets.shape[-1] if is_one_of_many else 0.5
        values = values + recipe.smoothing * (even - values)
        return logits_of(recipe.logits_for, values) if recipe.logits_for else values


def _as_outputs(batch: Labelled) -> Array | None:
    """The targets in the outputs' shape. Class numbers become each place's mix of classes."""
    if batch.is_like_outputs:
        return batch.as_rows()[0].reshape(batch.output_shape)
    known = batch.as_labels()
    if known is None:
        return None
    labels, counts = known[0], (known[1] > 0).astype(np.float32)
    mixes = np.zeros((len(labels), batch.width), np.float32)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    np.add.at(mixes, (np.arange(len(labels))[:, None], labels), shares)
    return mixes.reshape(batch.output_shape)
