"""Learning-rate schedules: a factor on `optimizer.learning_rate` for the next update.

Each is called with the number of updates that are done, and the number in the whole run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Constant:
    def __call__(self, done: int, total: int) -> float:
        return 1.0


@dataclass(frozen=True)
class WarmupCosine:
    """Rises to 1 at update `warmup_steps`, then falls along half a cosine."""

    warmup_steps: int
    decay_until: int | None  # None is the end of the run.
    final_factor: float

    def __call__(self, done: int, total: int) -> float:
        if done < self.warmup_steps:
            return (done + 1) / self.warmup_steps
        span = max((self.decay_until or total) - self.warmup_steps, 1)
        cosine = (1 + math.cos(math.pi * min((done - self.warmup_steps) / span, 1))) / 2
        return self.final_factor + (1 - self.final_factor) * cosine


@dataclass(frozen=True)
class WarmupInverseSqrt:
    """As in tensor2tensor, the first update has rate 0."""

    warmup_steps: int

    def __call__(self, done: int, total: int) -> float:
        if done < self.warmup_steps:
            return done / self.warmup_steps
        return math.sqrt(self.warmup_steps / done)


@dataclass(frozen=True)
class Exponential:
    decay_steps: int
    decay_rate: float
    staircase: bool

    def __call__(self, done: int, total: int) -> float:
        periods = done // self.decay_steps if self.staircase else done / self.decay_steps
        return self.decay_rate**periods


@dataclass(frozen=True)
class RangeTest:
    growth: float

    def __call__(self, done: int, total: int) -> float:
        return float(self.growth ** (done / total))


@dataclass(frozen=True)
class Piecewise:
    """1 at first, and `factors[i]` once `boundaries[i]` updates are done."""

    boundaries: Sequence[int]
    factors: Sequence[float]

    def __call__(self, done: int, total: int) -> float:
        passed = sum(done >= boundary for boundary in self.boundaries)
        return [1.0, *self.factors][passed]
