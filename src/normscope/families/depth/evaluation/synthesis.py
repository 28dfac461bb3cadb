"""What the model makes of the sources, for scoring and for pictures. In grey levels."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from normscope.families.depth.geometry.warp import motion_matrix, project, sample
from normscope.families.depth.snippets import target_and_sources
from normscope.interface import Array, Arrays

MARGIN = 0.05  # Of each side of a rendered view. It often shows what the input cannot.


class Synthesis(NamedTuple):
    target: Array
    warped: Array  # [sources, batch, height, width, 3]
    errors: Array  # [batch, height, width]: at each pixel, that of the best source.
    unwarped_errors: Array


def synthesize(batch: Arrays, outputs: Arrays) -> Synthesis:
    target, sources = target_and_sources(batch["frames"].astype(np.float32))
    depth = tf.constant(1 / outputs["disparity_0"])
    motions = motion_matrix(tf.constant(outputs["pose"]))
    warped = [
        sample(source, project(depth, motions[:, index], tf.constant(batch["intrinsics"])), "edge")
        for index, source in enumerate(sources)
    ]
    ours, plain = (np.abs(np.array(i) - target.numpy()).mean(-1).min(0) for i in (warped, sources))
    return Synthesis(target.numpy(), np.array(warped), ours, plain)


def pair_errors(batch: Arrays, outputs: Arrays) -> tuple[Array, Array]:
    """Per example: of the rendered other views, and of the inputs taken for them unchanged."""
    count, views, height, width, _ = batch["frames"].shape
    halved = batch["frames"].reshape(count, views, height // 2, 2, width // 2, 2, 3).mean((3, 5))
    rows, columns = (slice(round(MARGIN * n), n - round(MARGIN * n)) for n in halved.shape[2:4])
    ours, copied = (
        np.abs(images - halved[:, ::-1])[:, :, rows, columns].mean(axis=(1, 2, 3, 4))
        for images in (255 * outputs["rendered"], halved)
    )
    return ours, copied
