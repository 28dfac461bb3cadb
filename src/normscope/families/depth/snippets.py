"""Taking a batch of snippets and the model's outputs apart."""

import tensorflow as tf

from normscope.interface import Tensor, Tensors


def target_and_sources(frames: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The middle frame, and the others in time order."""
    sources = tf.unstack(frames, axis=1)
    return sources.pop(len(sources) // 2), sources


def by_scale(outputs: Tensors, name: str) -> list[Tensor]:
    """`<name>_0`, `<name>_1`, ..., as far as they exist."""
    keys = (f"{name}_{scale}" for scale in range(len(outputs)))
    return [outputs[key] for key in keys if key in outputs]


def explainability_logits(outputs: Tensors, scale: int, source: int) -> Tensor | None:
    """The log-odds [batch, height, width, 1] that a pixel is explainable, at the scale's size."""
    logits = outputs.get(f"mask_{scale}")
    if logits is None:
        return None
    against, towards = tf.split(logits, logits.shape[-1], axis=-1)[2 * source : 2 * source + 2]
    odds = towards - against
    size = outputs[f"disparity_{scale}"].shape[1:3]
    return odds if odds.shape[1:3] == size else tf.image.resize(odds, size)
