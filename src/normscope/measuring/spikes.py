"""Noticing a jump in the loss or the gradient as it happens, and the examples that made it."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from normscope.interface import Array

_WINDOW, _SETTLED = 50, 20  # Steps. A shorter history shows too little of the usual swing.
_JUMPS_PER_DOUBLING = 10  # Of the steps, so that a long run spends next to no time on them.
_SMALLEST_JUMP = 0.1  # Of the first loss.
_EXPLAINED = 1 / 3  # Of a jump. The weights that score its batch are not the step's own.


class Jump(NamedTuple):
    step: int
    height: float  # Of the batch's loss above the usual one.


class JumpDetector:
    """It is quicker to answer than the rules, so that each spike of theirs has had a look.

    What comes straight after a large jump follows from it, and does not count.
    """

    def __init__(self) -> None:
        self._losses, self._norms = deque[float](maxlen=_WINDOW), deque[float](maxlen=_WINDOW)
        self._first_loss: float | None = None
        self._peak = 0.0  # Of the jumps in a row that reach up to the last step.
        self._jumps: list[Jump] = []
        self._count, self._highest = 0, 0.0

    def note(self, step: int, loss: float, gradient_norm: float | None) -> None:
        if not math.isfinite(loss):
            return
        if self._first_loss is None:
            self._first_loss = abs(loss)
        norm = gradient_norm if gradient_norm and math.isfinite(gradient_norm) else 0.0
        height = self._height(loss, norm, _SMALLEST_JUMP * self._first_loss)
        self._losses.append(loss)
        self._norms.append(norm)
        is_new = height > 2 * self._peak and self._peak <= self._first_loss
        self._peak = max(self._peak, height) if height else 0.0
        can_afford = self._count < _JUMPS_PER_DOUBLING * (2 + (step // 500).bit_length())
        if is_new and (can_afford or height > 2 * self._highest):
            self._count, self._highest = self._count + 1, max(self._highest, height)
            self._jumps.append(Jump(step, height))

    def take(self) -> list[Jump]:
        """Those since the last call."""
        jumps, self._jumps = self._jumps, []
        return jumps

    def _height(self, loss: float, norm: float, smallest: float) -> float:
        """0 for an ordinary step."""
        if not self._losses:
            return 0.0
        # Not the highest, since an earlier spike would then hide this one.
        losses, norms, count = sorted(self._losses), sorted(self._norms), len(self._losses)
        usual, high = losses[count // 2], 3 * count // 4
        swing = 2 * (losses[high] - usual) if count >= _SETTLED else abs(losses[high])
        if loss - usual > max(4 * swing, smallest) or norm > 30 * norms[high] > 0:
            return max(loss - usual, 3 * smallest)
        return 0.0


def culprits(losses: Array, usual: Array, height: float, *, is_calm: bool = True) -> Array:
    """The places in a batch of the examples that made its loss jump, from the highest loss down.

    `usual` are the losses of other examples under the same weights. If the weights are to blame,
    those are high too, or the batch's are as low. Weights that may not be calm have a heavier tail.
    """
    if not (len(usual) and np.isfinite(usual).all()):
        return np.zeros(0, int)
    excess = np.where(np.isfinite(losses), losses - np.median(usual), np.inf)
    spread = np.quantile(usual, 0.9) - np.median(usual)
    stands_out = (excess > (5 if is_calm else 50) * spread) & (excess >= 0.1 * excess.max())
    if excess[stands_out].sum() < _EXPLAINED * height * len(losses):
        return np.zeros(0, int)
    return by_falling_loss(losses)[: stands_out.sum()]


def lone_culprits(losses: Array, height: float, batch_size: int) -> Array:
    """Where the batch is not known: those of all examples that could have made the jump alone."""
    places = culprits(losses, losses[np.isfinite(losses)], 0.0, is_calm=False)
    return places[~(losses[places] - np.nanmedian(losses) < 0.5 * height * batch_size)]


def by_falling_loss(losses: Array) -> Array:
    """The places of `losses`, with those that are not finite first."""
    return np.argsort(np.where(np.isfinite(losses), -losses, -np.inf), kind="stable")
