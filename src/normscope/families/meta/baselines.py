"""Adam and momentum on the problems of a learned optimizer, each at its best rate."""

from functools import cache

import numpy as np
import tensorflow as tf

from normscope.families.meta.problems import Problem
from normscope.interface import Array, Arrays, Tensor

NAMES = ("adam", "momentum")

_RATES = 2.0 ** np.arange(-10, 4.5, 0.5)
_MOMENTUM, _SECOND_MOMENTUM, _EPSILON = 0.9, 0.999, 1e-8


class Baselines:
    """A rate is chosen for each number of steps, by the mean loss on the `tuning` problems."""

    def __init__(self, problem: Problem, tuning: Arrays) -> None:
        self._problem, self._tuning = problem, tuning
        self._traced = tf.function(self._path, autograph=False, reduce_retracing=True)
        self._means_by_rate = cache(self._tried)

    def paths(self, name: str, batch: Arrays, steps: int, tuned_for: int) -> Array:
        """The losses [problems, steps + 1] at the rate that is best after `tuned_for` steps."""
        best = np.nan_to_num(self._means_by_rate(name, steps)[:, tuned_for], nan=np.inf).argmin()
        return self._run(name, batch, steps, _RATES[best])

    def _tried(self, name: str, steps: int) -> Array:
        with np.errstate(all="ignore"):  # The largest rates diverge.
            return np.array([self._run(name, self._tuning, steps, r).mean(axis=0) for r in _RATES])

    def _run(self, name: str, batch: Arrays, steps: int, rate: float) -> Array:
        problems = [tf.constant(batch[key]) for key in ("start", "inputs", "targets")]
        is_adam = tf.constant(name == "adam")
        return self._traced(problems, tf.constant(np.float32(rate)), is_adam, steps).numpy()

    def _path(self, problems: list[Tensor], rate: Tensor, is_adam: Tensor, steps: int) -> Tensor:
        start, inputs, targets = problems

        def advance(before: tuple[Tensor, ...], done: Tensor) -> tuple[Tensor, ...]:
            _, x, total, squares = before
            losses, gradient = self._problem.with_gradient(x, inputs, targets, done)
            total = _MOMENTUM * total + gradient
            squares = _SECOND_MOMENTUM * squares + (1 - _SECOND_MOMENTUM) * tf.square(gradient)
            count = tf.cast(done + 1, tf.float32)
            mean = (1 - _MOMENTUM) * total / (1 - _MOMENTUM**count)
            size = tf.sqrt(squares / (1 - _SECOND_MOMENTUM**count)) + _EPSILON
            return losses, x - rate * tf.where(is_adam, mean / size, total), total, squares

        zeros = tf.zeros_like(start)
        first = (zeros[:, 0], start, zeros, zeros)
        return tf.transpose(tf.scan(advance, tf.range(steps + 1), first)[0])
