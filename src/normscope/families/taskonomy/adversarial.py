"""Taskonomy's adversarial term: a discriminator judges patches of the image and a map together."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.taskonomy import colour_ops, losses
from normscope.families.taskonomy.models.base import kernel_decay
from normscope.interface import Loss, LossTerm, Supervision, Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.layers.normalization import BatchNorm
from normscope.measuring.context import context
from normscope.measuring.recorder import collect, collect_activation, scope

# By the kind of target. The first is the usual one.
_PIXEL_LOSSES: dict[str, list[type[losses.WeightedLoss]]] = {
    "map": [losses.MaskedL1, losses.MaskedL2],
    "label_map": [losses.PixelSoftmax],
    "colours": [losses.ColourSoftmax],
}
_REAL_LABEL = 0.9
_NOISE_DECAY = 0.2 / 1000  # Per step.


class Adversarial(Loss, Composite):
    """The model minimises `pixel` and `adversarial`, and the discriminator its own two terms.

    The option's file makes the discriminator an optimizer group, which keeps the two apart.
    """

    def __init__(
        self,
        *,
        pixel: str | None,
        weight: float,
        adversarial_weight: float,
        start_step: int,
        noise: float,
        masked: bool,
        widths: Sequence[int],
        kernels: Sequence[int],
        strides: Sequence[int],
        weight_decay: float,
        target: Mapping[str, Any],
        task_loss: str | None = None,
    ) -> None:
        super().__init__(name="loss", autocast=False)
        self._kind, self._share, self._start_step = target["kind"], adversarial_weight, start_step
        self._noise, self._masked = noise, masked and self._kind != "colours"
        fitting = {kind.name: kind for kind in _PIXEL_LOSSES[self._kind]}
        name = pixel or task_loss or next(iter(fitting))
        if name not in fitting:
            raise UserError(f"loss.pixel is {name}, but this task takes {' or '.join(fitting)}.")
        self._pixel = fitting[name](weight=weight)
        assert isinstance(self._pixel.supervision, Supervision)
        self.supervision = self._pixel.supervision._replace(terms=self._pixel_term)
        self.discriminator = Discriminator(widths, kernels, strides, weight_decay)

    def call(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        missing = {"image", self._kind} - batch.keys()
        if missing:
            raise UserError(
                f"The discriminator reads the image and its target, but the batch has no "
                f"{min(missing)}. Choose the task's own loss, with loss=by_task."
            )
        image, *maps = self.discriminator_inputs(batch, outputs["prediction"])
        step, logits = tf.cast(context().step, tf.float32), []
        for name, values in zip(("real", "fake"), maps, strict=True):
            if training and self._noise:
                size = self._noise / (1 + _NOISE_DECAY * step)
                values += size * context().normal(f"noise_{name}", values.shape[1:])
            with scope(f"loss/{name}"):  # Each call has batch statistics of its own.
                logits.append(self.discriminator(tf.concat([image, values], -1), training=training))
        share = tf.where(step >= self._start_step, self._share, 0.0)
        found = self._pixel_term(batch, outputs) | adversarial_terms(*logits)
        weights = {"pixel": 1 - share, "adversarial": share}
        return {
            name: LossTerm(weights.get(name, 0.5) * total, count)
            for name, (total, count) in found.items()
        }

    def discriminator_inputs(self, batch: Tensors, prediction: Tensor) -> tuple[Tensor, ...]:
        """The image in -1..1, and the target and the prediction at its size."""
        real, fake = batch[self._kind], prediction
        image = tf.cast(batch["image"], tf.float32) / 127.5 - 1
        if self._kind == "label_map":
            real, fake = tf.one_hot(real, fake.shape[-1]), tf.nn.softmax(fake)
        elif self._kind == "colours":  # They stay in Lab's units, as in the original.
            image = colour_ops.lightness(batch["image"]) / 50 - 1
            small = (colour_ops.target_colours(real), colour_ops.mean_colours(fake))
            real, fake = (_repeated(colours, image.shape[1:3]) for colours in small)
        else:  # A few huge values could else rule the discriminator's batch statistics.
            reach = tf.maximum(tf.reduce_max(tf.abs(real), axis=[1, 2, 3], keepdims=True), 1)
            fake = tf.minimum(tf.maximum(fake, -reach), reach)
        if self._masked:
            counts = tf.reshape(batch["mask"] != 0, [-1, *real.shape[1:3], 1])
            real, fake = (tf.where(counts, values, 0.0) for values in (real, fake))
        return image, real, fake

    def _pixel_term(self, batch: Tensors, outputs: Tensors) -> dict[str, LossTerm]:
        return {"pixel": self._pixel(batch, outputs, False)[self._pixel.name]}


def adversarial_terms(real_logits: Tensor, fake_logits: Tensor) -> dict[str, LossTerm]:
    """Mean sigmoid cross-entropies, before their weights."""

    def against(label: float, logits: Tensor) -> LossTerm:
        return losses.mean_term(tf.nn.softplus(logits) - label * logits)

    return {
        "adversarial": against(1.0, fake_logits),
        "discriminator_real": against(_REAL_LABEL, real_logits),
        "discriminator_fake": against(0.0, fake_logits),
    }


class Discriminator(Composite):
    """`conv1`, `conv2`, ... with leaky ReLU, and a last one that gives a logit for each patch."""

    def __init__(
        self, widths: Sequence[int], kernels: Sequence[int], strides: Sequence[int], decay: float
    ) -> None:
        super().__init__(name="discriminator")
        layout = [*zip(widths, kernels, strides, strict=True), (1, 4, 1)]
        self.convs = [
            _Conv(*sizes, decay, normed=1 < number < len(layout), name=f"conv{number}")
            for number, sizes in enumerate(layout, start=1)
        ]

    def call(self, x: Tensor) -> Tensor:
        *hidden, last = self.convs
        for conv in hidden:
            x = collect_activation(conv.name, tf.nn.leaky_relu(conv(x), 0.2))
        logits = tf.cast(last(x), tf.float32)
        return collect("end_points", "logits", collect("norms", "logits", logits))


class _Conv(Composite):
    def __init__(
        self, width: int, kernel: int, stride: int, decay: float, *, normed: bool, name: str
    ) -> None:
        super().__init__(name=name)
        regularizer = kernel_decay(decay) if decay else None
        self.conv = keras.layers.Conv2D(
            width,
            kernel,
            stride,
            "same",
            use_bias=not normed,
            kernel_regularizer=regularizer,
            name="conv",
        )
        self.norm = BatchNorm(momentum=0.9, epsilon=1e-5, name="norm") if normed else None

    def call(self, x: Tensor) -> Tensor:
        return self.conv(x) if self.norm is None else self.norm(self.conv(x))


def _repeated(x: Tensor, size: Sequence[int]) -> Tensor:
    """Enlarges a map by repeating its pixels."""
    for axis, side in enumerate(size, start=1):
        x = tf.gather(x, [n * x.shape[axis] // side for n in range(side)], axis=axis)
    return x
