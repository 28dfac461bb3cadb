"""Training an optimizer by gradient descent. One example of a batch is one whole problem."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.families.meta.problems import Problem, problem_of, unflattened
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.layers.fast_cpu.fusion import fused
from normscope.layers.update_rule import UpdateRule
from normscope.measuring.recorder import collect, scope


class Position(NamedTuple):
    """Where the problems of a batch stand."""

    x: Tensor  # [problems, parameters], as are the next two.
    gradient: Tensor
    last_step: Tensor
    state: list[Tensor]  # The rule's.


class LearnedOptimizer(Composite):
    """Gives `path_losses` [problems, steps + 1] and the `solution` [problems, parameters].

    Gradients flow back through `unroll` steps at a time.
    """

    def __init__(
        self,
        *,
        widths: Sequence[int],
        log_sign: bool,
        scale: float,
        steps: int,
        unroll: int,
        second_order: bool,
        dropout: float,
        problem: Mapping[str, Any],
    ) -> None:
        super().__init__(name="model", autocast=False)  # Only the rule is in half precision.
        self._steps, self._unroll, self._second_order = steps, unroll, second_order
        self._rule, self._problem = UpdateRule(tuple(widths), log_sign, scale), problem_of(problem)
        self.parts = [_built(name, shape) for name, shape in self._rule.kernel_shapes().items()]
        self.dropout = keras.layers.Dropout(dropout, name="dropout")

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        x, data, dtype = batch["start"], (batch["inputs"], batch["targets"]), self.compute_dtype
        weights = [tf.reshape(weight, [-1]) for part in self.parts for weight in part.weights]
        flat_weights = tf.cast(tf.concat(weights, axis=0), dtype)
        first_losses, gradient = self._problem.with_gradient(x, *data, tf.constant(0))
        state = [tf.zeros([tf.size(x), width], dtype) for width in self._rule.state_widths()]
        mask = self.dropout(tf.ones_like(state[-1]), training=training)  # For the whole path.
        losses = [first_losses[:, None]]
        for done in range(0, self._steps, self._unroll):
            found, position = _unrolled(
                flat_weights,
                *(*data, mask, tf.constant(done)),
                *map(tf.stop_gradient, (x, gradient, *state)),
                rule=self._rule,
                problem=self._problem,
                steps=self._unroll,
                second_order=self._second_order,
            )
            x, gradient, _, state = position
            losses.append(found)
            with scope(f"step_{done + self._unroll}"):
                _collect(position, found[:, -1])
        return {"path_losses": tf.concat(losses, axis=1), "solution": x}


@fused(learnt=1, whatever_the_size=True)
def _unrolled(
    flat_weights: Tensor,
    inputs: Tensor,
    targets: Tensor,
    mask: Tensor,
    done: Tensor,
    x: Tensor,
    gradient: Tensor,
    *state: Tensor,
    rule: UpdateRule,
    problem: Problem,
    steps: int,
    second_order: bool,
) -> tuple[Tensor, Position]:
    """Takes `steps` steps, and returns the losses [problems, steps] after each."""
    weights = unflattened(flat_weights, rule.weight_shapes())

    def advance(index: Tensor, losses: Tensor, old: Position) -> tuple[Tensor, Tensor, Position]:
        step, state = rule(weights, old.gradient, old.state, mask)
        x = old.x + step
        found, gradient = problem.with_gradient(x, inputs, targets, done + index + 1)
        if not second_order:
            gradient = tf.stop_gradient(gradient)
        losses = tf.where(tf.range(steps) == index, found[:, None], losses)
        new = tf.nest.map_structure(_shaped_like, Position(x, gradient, step, state), old)
        return index + 1, losses, new

    start = (
        tf.constant(0),
        tf.zeros([tf.shape(x)[0], steps]),
        Position(x, gradient, tf.zeros_like(x), list(state)),
    )
    _, losses, end = tf.while_loop(lambda *_: True, advance, start, maximum_iterations=steps)
    return losses, end


def _shaped_like(tensor: Tensor, other: Tensor) -> Tensor:
    return tf.ensure_shape(tensor, other.shape)


def _collect(position: Position, losses: Tensor) -> None:
    collect("losses", "problem", losses)
    for number, output in enumerate(position.state[1::2], start=1):
        by_problem = tf.reshape(output, [-1, position.x.shape[1], output.shape[-1]])
        collect("norms", f"lstm_{number}", by_problem)
    collect("norms", "inner_gradient", position.gradient)
    collect("norms", "inner_step", position.last_step)
    collect("norms", "parameters", position.x)
    collect("end_points", "parameters", position.x)


def _built(name: str, shape: tuple[int, int]) -> keras.Layer:
    """Only a holder of weights. They start as in the original."""
    start = partial(keras.initializers.TruncatedNormal, stddev=shape[0] ** -0.5)
    bias = "zeros" if name == "linear" else start()
    layer = keras.layers.Dense(shape[1], None, True, start(), bias, name=name)
    layer.build((None, shape[0]))
    return layer
