"""What the backbones share that were published as TensorFlow 1 checkpoints."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from normscope.backbones.base import Backbone
from normscope.errors import UserError, some_of
from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.layers.normalization import BatchNorm
from normscope.measuring.context import context
from normscope.measuring.naming import named_weights
from normscope.patterns import rewritten
from normscope.tf1_checkpoint import Tf1Checkpoint

log = logging.getLogger(__name__)


class Tf1Backbone(Backbone):
    """`name_rules` rewrite the name of one of its variables into the checkpoint's."""

    name_rules: Sequence[tuple[str, Any]]

    def __init__(self, *, weights: str | None, momentum: float, classes: int, **common: Any):
        super().__init__(**common)
        self._pretrained, self.momentum, self.classes = weights, momentum, classes

    def load_pretrained(self) -> None:
        """Takes the moving averages where the checkpoint has them, as the originals evaluate."""
        if not self._pretrained:
            return
        checkpoint = Tf1Checkpoint(Path(self._pretrained))
        if checkpoint.has_shadows:
            checkpoint = Tf1Checkpoint(checkpoint.prefix, ema=True)
        variables = {rewritten(n, self.name_rules): v for n, v in named_weights(self).items()}
        self._require_fit(variables, checkpoint)
        for source, variable in variables.items():
            variable.assign(checkpoint.read([source]).reshape(variable.shape))
        log.info(
            "The backbone took %d variables%s from %s, and left %d that lie beyond its end point.",
            len(variables),
            " (their moving averages)" if checkpoint.has_shadows else "",
            checkpoint.prefix,
            len(checkpoint.shapes.keys() - variables.keys()),
        )

    def _require_fit(self, variables: dict[str, keras.Variable], checkpoint: Tf1Checkpoint) -> None:
        missing = [source for source in variables if source not in checkpoint.shapes]
        if missing:
            scopes = sorted({name.split("/")[0] for name in checkpoint.shapes})
            raise UserError(
                f"model.backbone.weights: {checkpoint.prefix} lacks {some_of(missing, 2)}. Its "
                f"variables lie under {some_of(scopes, 3)}. Is backbone= the right one?"
            )
        for source, variable in variables.items():
            found, wanted = list(checkpoint.shapes[source]), list(variable.shape)
            if found != wanted:
                is_classifier = wanted[-1] == self.classes and found[:-1] == wanted[:-1]
                raise UserError(
                    f"model.backbone.weights: {source} has shape {found} in {checkpoint.prefix}, "
                    f"but {wanted} here."
                    + (f" Set model.backbone.classes={found[-1]}." if is_classifier else "")
                )


class NormedConv(Composite):
    """`conv`, which has no bias, and then batch norm.

    TensorFlow's SAME padding puts the odd pixel at the bottom and right, unlike `ConvNorm`'s.
    """

    def __init__(
        self, conv: keras.Layer, momentum: float, *, scale: bool = True, name: str
    ) -> None:
        super().__init__(name=name)
        self.conv, self.norm = conv, batch_norm(momentum, "norm", scale=scale)

    def call(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class AuxiliaryHead(Composite):
    """Pooling, the 1x1 `narrow`, a convolution over the whole map with its kind of norm, logits."""

    def __init__(
        self, narrow: NormedConv, whole_name: str, classifier: keras.Layer, *, name: str
    ) -> None:
        super().__init__(name=name)
        self.narrow, self._whole_name, self.classifier = narrow, whole_name, classifier

    def build(self, input_shape: Any) -> None:
        whole_map = conv(768, [(side - 2) // 3 for side in input_shape[1:3]], 1, "valid")
        norm = self.narrow.norm
        self.whole = NormedConv(whole_map, norm.momentum, scale=norm.scale, name=self._whole_name)

    def call(self, x: Tensor) -> Tensor:
        x = self.narrow(tf.nn.avg_pool2d(x, 5, 3, "VALID"))
        return self.classifier(tf.nn.relu(self.whole(tf.nn.relu(x))))


class DropPath(keras.layers.Dropout):
    """Drops a whole branch, per example. The rate rises from 0 over the first `ramp_steps`."""

    def __init__(self, rate: float, *, ramp_steps: int = 0) -> None:
        super().__init__(rate, name="drop_path")
        self._ramp_steps = ramp_steps

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        rate = tf.constant(self.rate, tf.float32)
        if self._ramp_steps:
            rate *= tf.minimum(tf.cast(context().step, tf.float32) / self._ramp_steps, 1)
        shape = (tf.shape(inputs)[0], 1, 1, 1)
        is_kept = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator) >= rate
        return inputs * tf.cast(tf.cast(is_kept, tf.float32) / (1 - rate), inputs.dtype)


def batch_norm(momentum: float, name: str, *, scale: bool = True) -> keras.Layer:
    return BatchNorm(momentum=momentum, epsilon=1e-3, scale=scale, name=name)


def conv(
    width: int,
    kernel: Any,
    stride: int = 1,
    padding: str = "same",
    start: Any = None,
    name: str = "conv",
) -> keras.Layer:
    """Without a bias. Unless told otherwise it starts He normal by fan-out."""
    start = start or keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")
    return keras.layers.Conv2D(
        width, kernel, stride, padding, use_bias=False, kernel_initializer=start, name=name
    )
