"""Norms from inside a training step that someone else wrote.

Such a step returns nothing of ours, so its tallies are added up in variables, which the host reads
afterwards. That works eagerly, in a `tf.function`, and under XLA.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.keras import built_variables, is_shape_inference
from normscope.internals.tensorflow import current_graph, is_under_tape
from normscope.recording.layer_norms import LayerNorms
from normscope.recording.naming import named_weights
from normscope.recording.recorder import l2_norm
from normscope.recording.tallies import Tally, dead_units, summarize, tally_recorded
from normscope.recording.taps import LayerRecorder, Method, Taps, wrapped
from normscope.watching.accumulator import Accumulator


class Measurements:
    """Until `close`, each training pass and each `optimizer.apply` adds to what `read` returns."""

    def __init__(self, model: keras.Layer) -> None:
        self._model, self._stack = model, ExitStack()
        self._accumulator = Accumulator()
        self._plain_means: set[str] = set()  # The tags that are one number a step.
        self._tapped_optimizers: set[int] = set()
        self.applied: dict[int, keras.Optimizer] = {}  # By id, those that a step really uses.
        self.taps = Taps(model, self._new_pass)
        self._stack.callback(self.taps.close)

    def close(self) -> None:
        self._stack.close()

    def tap_loss(self) -> None:
        """`fit` tells its callbacks only the mean loss of the epoch so far."""

        def around(compute_loss: Method, args: Any, kwargs: Any) -> Tensor:
            loss = compute_loss(*args, **kwargs)
            if is_under_tape():
                value = tf.cast(tf.stop_gradient(tf.convert_to_tensor(loss)), tf.float32)
                self._add_means({"losses/total": tf.reduce_mean(value)})
            return loss

        self._stack.enter_context(wrapped(self._model, "compute_loss", around))

    def tap_optimizers(self, optimizers: Sequence[keras.Optimizer]) -> None:
        """Those that are new. A loss-scale optimizer hands the true gradients to its inner one."""
        inner = {id(o): o for o in (getattr(o, "inner_optimizer", o) for o in optimizers)}
        self.applied = {key: o for key, o in self.applied.items() if key in inner}
        for key in inner.keys() - self._tapped_optimizers:
            self._tapped_optimizers.add(key)
            self._tap_optimizer(inner[key])

    def add_gradients(
        self, gradients: Iterable[Any], variables: Iterable[Any], scale: float = 1.0
    ) -> None:
        names = {
            id(alias): name
            for name, weight in self.variables().items()
            for alias in (weight, weight.value)
        }
        found = {}
        for gradient, variable in zip(gradients, variables, strict=True):
            name = names.get(id(variable))
            if name is None:
                continue
            norm = tf.constant(0.0) if gradient is None else l2_norm(gradient)
            found[f"gradients/{name}"] = norm / scale
            if isinstance(gradient, tf.Tensor):
                found |= dead_units(name, gradient)
        self._add_means(found)

    def variables(self) -> dict[str, keras.Variable]:
        weights = named_weights(self._model, numbering=True)
        return {name: weight for name, weight in weights.items() if weight.trainable}

    def read(self) -> dict[str, float]:
        """The means since the last read, by tag."""
        tallies = self._accumulator.drain()
        means = {tag: tallies.pop(tag).sums for tag in list(tallies) if tag in self._plain_means}
        scalars = summarize(tallies).scalars
        scalars |= {tag: float(total / count) for tag, (total, count) in means.items()}
        norms = [value for tag, value in scalars.items() if tag.startswith("gradients/")]
        if norms:
            scalars["gradients/global"] = float(np.linalg.norm(norms))
        return scalars

    def activation_order(self) -> list[str]:
        tags = self._accumulator.tags()
        return [tag.removeprefix("norms/") for tag in tags if tag.startswith("norms/")]

    @contextmanager
    def _new_pass(self, asks_for_training: bool) -> Iterator[None]:
        """Validation and Keras' shape inference run without a tape, and are left out."""
        is_training = is_under_tape() or asks_for_training
        if not is_training or is_shape_inference(current_graph()):
            with LayerRecorder(self.taps):
                yield
            return
        with LayerNorms(self.taps, ["norms", "losses"], _is_free, model_ends=True) as recorder:
            yield
        self._accumulator.add(tally_recorded(recorder, histograms=()))

    def _tap_optimizer(self, optimizer: keras.Optimizer) -> None:
        def apply(own: Method, grads: Any, trainable_variables: Any = None) -> Any:
            self.applied[id(optimizer)] = optimizer
            grads = list(grads)
            given = None if trainable_variables is None else list(trainable_variables)
            variables = built_variables(optimizer) if given is None else given
            if len(variables) == len(grads):  # Else Keras has the message.
                self.add_gradients(grads, variables, optimizer.loss_scale_factor or 1.0)
            return own(grads, given)

        self._stack.enter_context(
            wrapped(optimizer, "apply", lambda own, args, kwargs: apply(own, *args, **kwargs))
        )

    def _add_means(self, values: Tensors) -> None:
        self._plain_means.update(values)
        no_peaks = tf.zeros(2)
        self._accumulator.add(
            {tag: Tally(tf.stack([value, 1.0]), no_peaks) for tag, value in values.items()}
        )


def _is_free(tag: str) -> bool:
    """The total is the step's own loss, whatever a layer may have marked as that."""
    return tag != "losses/total"
