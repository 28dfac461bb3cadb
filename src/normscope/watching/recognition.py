"""Recognising the usual losses in the ops that lead to the value that a tape differentiates.

A wrong guess would give a wrong verdict, so whatever is not plainly one of them stays unknown.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensor, Tensors
from normscope.measuring.output_tracker import Output
from normscope.watching.declaration import FunctionLoss, is_batch
from normscope.watching.op_history import Op, OpHistory

_ADDS = ("Add", "AddV2")
_SUMS = (*_ADDS, "AddN", "Pack", "Sub")
_REDUCTIONS = ("View", "Mean", "Sum", "Sqrt")
_SCALINGS = ("Mul", "RealDiv", "DivNoNan")
_SELECTS = ("Select", "SelectV2")
_CLIPS = ("Minimum", "Maximum", "ClipByValue", *_ADDS)
_SOFTMAX_LOSSES = {
    "SoftmaxCrossEntropyWithLogits": "categorical_crossentropy",
    "SparseSoftmaxCrossEntropyWithLogits": "sparse_categorical_crossentropy",
}
_ERRORS = ("Square", "Pow", "L2Loss", "Abs", "SquaredDifference", "Less", "LessEqual")
OP_TYPES = (
    *(*_SUMS, *_REDUCTIONS, *_SCALINGS, *_SELECTS, *_CLIPS, *_SOFTMAX_LOSSES, *_ERRORS),
    *("Neg", "Log", "Log1p", "LogSoftmax"),
)
WEIGHTED_MEAN = "mean_with_sample_weight"  # So that a masked loss is that of the real positions.
_MOST_CLASS_WEIGHTS = 20
_MOST_SUMS = 200  # A recurrence has as many paths as 2 to the power of its steps.


class Comparison(NamedTuple):
    """`tensors` holds the `targets`, and the `weights` and the `mask` if there are any."""

    loss: keras.Loss
    output: Output
    tensors: Tensors
    sign: int = 1  # -1 where the tensor is a log-likelihood.
    needs_shares: bool = False  # Whether it is that loss only if each row of targets adds up to 1.
    name: str | None = None  # Of its curve, if it has one already.


class Summand(NamedTuple):
    value: Tensor  # As it is added, perhaps still with a value for each example.
    sign: int
    comparison: Comparison | None = None
    has_curve: bool = False  # Whether a Keras loss object has made it.


class Recogniser:
    """`known` has the results of Keras' loss objects by id, with the comparisons still to keep."""

    def __init__(
        self, history: OpHistory, known: Mapping[int, tuple[Tensor, Comparison | None]]
    ) -> None:
        self._history, self._known, self._sums = history, known, 0

    def summands(self, loss: Tensor, sign: int = 1, factors: tuple[Any, ...] = ()) -> list[Summand]:
        """`sign` and `factors` are what multiplies `loss` on its way to the total."""
        whole, tensor = Summand(loss, sign), loss
        while True:
            has_curve = id(tensor) in self._known
            found = self._known[id(tensor)][1] if has_curve else self._comparison(tensor)
            if found or has_curve:
                weighted = self._weighted(found, factors) if found and found.sign == sign else None
                return [whole._replace(comparison=weighted, has_curve=has_curve)]
            op = self._history.op_of(tensor)
            parts = {i: part for i, part in enumerate(op.inputs) if not self._history.is_data(part)}
            signs = {
                i: -sign if op.type == "Neg" or (op.type, i) == ("Sub", 1) else sign for i in parts
            }
            if op.type in _SUMS and len(parts) > 1 and self._sums < _MOST_SUMS:
                self._sums += 1
                split = [s for i in parts for s in self.summands(parts[i], signs[i], factors)]
                is_plain_sum = tensor is loss and tensor.shape.rank == 0
                is_known = any(each.comparison or each.has_curve for each in split)
                return split if is_plain_sum or is_known else [whole]
            if len(parts) != 1:
                return [whole]
            ((place, inner),) = parts.items()
            if op.type == "Mul" or (op.type in _SCALINGS and place == 0):
                factor = op.inputs[1 - place]
                if _shape(factor) == ():
                    sign *= -1 if (_number(factor) or 1) < 0 else 1
                elif op.type == "Mul" and len(_shape(factor) or ()) == inner.shape.rank:
                    factors += (factor,)
                else:
                    return [whole]
            elif op.type in _SELECTS and place == 1:
                factors += (op.inputs[0],)
            elif op.type in (*_REDUCTIONS, *_SUMS, "Neg"):
                sign = signs[place]
            else:
                return [whole]
            tensor = inner

    def _comparison(self, tensor: Tensor) -> Comparison | None:
        op = self._history.op_of(tensor)
        if op.type in _SOFTMAX_LOSSES:
            return self._of_logits(_SOFTMAX_LOSSES[op.type], *op.inputs)
        if op.type in _ADDS:
            return self._sigmoid_cross_entropy(op) or self._binary_likelihood(op)
        if op.type == "Mul" and op.inputs[0] is not op.inputs[1]:
            return self._likelihood(op)
        return self._error(op)

    def _error(self, op: Op) -> Comparison | None:
        """The square of a difference, its size, or a choice by its size as in Huber's loss."""
        name, arguments = "mean_squared_error", {}
        if op.type in _SELECTS and (test := self._op(op.inputs[0])).type in ("Less", "LessEqual"):
            is_huber = not any(map(self._history.is_data, op.inputs[1:]))
            op, delta = self._op(test.inputs[0]), _number(test.inputs[1])
            if not (is_huber and op.type == "Abs" and delta and delta > 0):
                return None
            name, arguments = "huber", {"delta": delta}
        elif op.type == "Abs":
            name = "mean_absolute_error"
        is_square = op.type == "Pow" and _number(self._original(op.inputs[1])) == 2
        if is_square or op.type in ("Square", "L2Loss", "Mul", "Abs"):
            op = self._op(op.inputs[0])
            if op.type != "Sub":
                return None
        elif op.type != "SquaredDifference":
            return None
        outputs, targets = sorted(op.inputs, key=self._history.is_data)
        return self._broadcast(name, outputs, targets) or self._of(
            name, outputs, targets, **arguments
        )

    def _sigmoid_cross_entropy(self, op: Op) -> Comparison | None:
        """As TensorFlow writes it: max(x, 0) - x * z + log(1 + exp(-|x|))."""
        linear, soft = map(self._op, op.inputs)
        if (linear.type, soft.type) != ("Sub", "Log1p"):
            return None
        product = self._op(linear.inputs[1])
        if product.type != "Mul":
            return None
        logits, targets = sorted(product.inputs, key=self._history.is_data)
        return self._of_logits("binary_crossentropy", logits, targets)

    def _binary_likelihood(self, op: Op) -> Comparison | None:
        """y * log(p) + (1 - y) * log(1 - p)."""
        sides = [self._times_a_log(self._op(part)) for part in op.inputs]
        for one, other in (sides, sides[::-1]):
            if one and other and all(map(self._is_one_minus, other, one)):
                found = self._of("binary_crossentropy", one[1], one[0])
                return found and found._replace(sign=-1)
        return None

    def _likelihood(self, op: Op) -> Comparison | None:
        """y * log(p), or y * log_softmax(x)."""
        logarithm, targets = sorted(op.inputs, key=self._history.is_data)
        name, found = "categorical_crossentropy", None
        if (inner := self._op(logarithm)).type == "LogSoftmax":
            found = self._of(name, inner.inputs[0], targets, from_logits=True)
        elif side := self._times_a_log(op):
            found = self._of(name, side[1], targets)
        return found and found._replace(sign=-1, needs_shares=True)

    def _of_logits(self, name: str, logits: Tensor, targets: Any) -> Comparison | None:
        """Keras goes back from probabilities to their logits, or else takes their logarithm."""
        if self._history.output_of(logits):
            return self._of(name, logits, targets, from_logits=True)
        if (op := self._op(logits)).type == "Log":
            return self._of(name, self._unclipped(op.inputs[0]), targets)
        output = self._history.output_made_of(self._original(logits))
        return output and self._of(name, output.tensor, targets)

    def _of(self, name: str, outputs: Any, targets: Any, **arguments: Any) -> Comparison | None:
        """Losses flatten their arguments. This finds both with a row for each example."""
        if not (self._history.output_of(outputs) and self._history.is_data(targets)):
            return None
        width = (_shape(outputs) or [None])[-1] if "categorical" in name else None
        is_sparse = name.startswith("sparse")
        if not (is_sparse or width or _fits(targets, outputs.shape)):
            return None
        for view in self._history.views_of(outputs)[::-1]:
            output, shape = self._history.output_by_example(view), view.shape
            if not (output and shape.rank) or (width and shape[1:][-1:] != [width]):
                continue
            for given in self._history.views_of(targets):
                if _fits(given, shape[:-1] if is_sparse else shape):
                    if shape.rank == 1:  # Keras' losses reduce the last axis.
                        output, given = output._replace(tensor=view[:, None]), given[:, None]
                    if arguments.get("from_logits"):  # Else Keras would go around a softmax.
                        output = output._replace(tensor=tf.identity(output.tensor))
                    return Comparison(_keras_loss(name, **arguments), output, {"targets": given})
        return None

    def _broadcast(self, name: str, outputs: Any, targets: Any) -> Comparison | None:
        """Shapes (n,) and (n, 1) give (n, n), and (n, 1) and (n, k) compare one value with k."""
        output = self._history.output_by_example(outputs)
        if not (output and self._history.is_data(targets) and is_batch(targets)):
            return None
        narrow, wide = sorted([_shape(outputs) or (), _shape(targets) or ()], key=len)
        is_square = len(narrow) == 1 and wide[1:] == (1,)
        widths = {narrow[-1], wide[-1]} if len(narrow) == len(wide) == 2 else set()
        is_spread = 1 in widths and len(widths - {None}) == 2
        if not (is_square or is_spread) or narrow[0] != wide[0] or narrow[0] == 1:
            return None
        loss = _as_written(name) if is_square else _keras_loss(name)
        return Comparison(loss, output, {"targets": targets})

    def _weighted(self, found: Comparison, factors: tuple[Any, ...]) -> Comparison | None:
        """Keras' losses take one weight for each position, and none for each unit."""
        if not factors:
            return found
        if len(factors) > 1 or "weights" in found.tensors:
            return None
        positions = tuple(found.output.tensor.shape[:-1])
        for weights in self._history.views_of(factors[0]):
            if is_batch(weights) and _shape(weights) in (positions, (*positions, 1)):
                return found._replace(tensors=found.tensors | {"weights": weights})
        return None

    def _times_a_log(self, op: Op) -> tuple[Any, Tensor] | None:
        """Of y * log(p): y and p."""
        if op.type != "Mul":
            return None
        logarithm, factor = sorted(op.inputs, key=self._history.is_data)
        inner = self._op(logarithm)
        return (factor, self._unclipped(inner.inputs[0])) if inner.type == "Log" else None

    def _is_one_minus(self, rest: Any, share: Any) -> bool:
        op = self._op(rest)
        if op.type != "Sub" or _number(self._original(op.inputs[0])) != 1:
            return False
        return self._original(self._unclipped(op.inputs[1])) is self._original(share)

    def _unclipped(self, tensor: Tensor) -> Tensor:
        """Probabilities, before they were normalised and kept away from 0 and 1."""
        op = self._op(tensor)
        if op.type in _CLIPS and all(_shape(bound) == () for bound in op.inputs[1:]):
            return self._unclipped(op.inputs[0])
        if op.type == "RealDiv" and (total := self._op(op.inputs[1])).type == "Sum":
            return op.inputs[0] if total.inputs[0] is op.inputs[0] else tensor
        return tensor

    def _op(self, tensor: Any) -> Op:
        return self._history.op_of(self._original(tensor))

    def _original(self, tensor: Any) -> Any:
        return self._history.views_of(tensor)[-1]


class Plausibility:
    """Whether the samples so far show that what was taken for targets and weights are such.

    A GAN compares with constants. A policy gradient weighs a cross-entropy by its rewards, which
    have more values than a mask or the weights of classes.
    """

    def __init__(self, *, needs_shares: bool) -> None:
        self._needs_shares, self._is_refuted = needs_shares, False
        self._targets: set[float] = set()
        self._weights: set[float] = set()

    def __call__(self, targets: Array, weights: Array | None) -> bool:
        if len(self._targets) < _MOST_CLASS_WEIGHTS:
            self._targets |= set(np.unique(np.nan_to_num(targets))[:_MOST_CLASS_WEIGHTS].tolist())
        if weights is not None and not self._is_refuted:
            self._weights |= set(np.unique(weights).tolist()) - {0}
            classes = max(len(self._targets), targets.shape[-1] if targets.ndim > 1 else 0)
            has_many = len(self._weights) > min(classes, _MOST_CLASS_WEIGHTS)
            self._is_refuted = has_many or weights.min() < 0
        if self._needs_shares and not np.allclose(targets.sum(axis=-1), 1, atol=0.01):
            self._is_refuted = True
        return len(self._targets) > 1 and not self._is_refuted


@cache
def _keras_loss(name: str, **arguments: Any) -> keras.Loss:
    kind = getattr(keras.losses, name.title().replace("_", ""))
    return kind(**arguments, name=name, reduction=WEIGHTED_MEAN, dtype="float32")


@cache
def _as_written(name: str) -> keras.Loss:
    """Keras' own losses would give (n,) a second axis, and so hide the mistake."""
    size = tf.square if name == "mean_squared_error" else tf.abs

    def error(targets: Tensor, outputs: Tensor) -> Tensor:
        return size(targets - outputs)

    error.__name__ = name
    return FunctionLoss(error, name)


def _shape(value: Any) -> tuple[int | None, ...] | None:
    """None if even the rank is not known."""
    shape = tf.TensorShape(value.shape if hasattr(value, "shape") else np.shape(value))
    return None if shape.rank is None else tuple(shape)


def _fits(value: Any, shape: tf.TensorShape) -> bool:
    return is_batch(value) and bool(shape.rank) and shape.is_compatible_with(value.shape)


def _number(value: Any) -> float | None:
    """Of a scalar whose value is known."""
    known = tf.get_static_value(value) if _shape(value) == () else None
    return float(known) if isinstance(known, int | float | np.generic | np.ndarray) else None
