"""Correcting a camera motion by aligning two images directly, as in Wang et al. (2018)."""

import tensorflow as tf

from normscope.families.depth.geometry.warp import (
    inside_planes,
    motion_matrix,
    project_planes,
    sample_planes,
)
from normscope.interface import Tensor

_USUAL_ERROR = 0.05  # Of images in [-1, 1]. Pixels with a far larger one count less.
_DAMPING = 0.01  # Holds the motion where the images do not tell a turn from a shift.


def aligned_motion(
    motion: Tensor,
    disparity: Tensor,
    intrinsics: Tensor,
    target: Tensor,
    source: Tensor,
    steps: int,
) -> Tensor:
    """`motion` [batch, 4, 4] after some Gauss-Newton steps on the error of the warped source.

    The images are grey, [batch, height, width, 1]. The steps are inverse compositional (Baker and
    Matthews, 2004), so that one Jacobian serves them all.
    """
    count, height, width, _ = target.shape
    jacobian = tf.reshape(_jacobian(target[..., 0], disparity[..., 0], intrinsics), [count, -1, 6])
    for _ in range(steps):
        places = project_planes(1 / disparity, motion, intrinsics)
        errors = sample_planes(source, places, "edge")[0] - target[..., 0]
        weights = inside_planes(places, height, width) / (_USUAL_ERROR + tf.abs(errors))
        weighted = jacobian * tf.reshape(weights, [count, -1, 1])
        hessian = tf.matmul(weighted, jacobian, transpose_a=True)
        gradient = tf.matmul(weighted, tf.reshape(errors, [count, -1, 1]), transpose_a=True)
        damping = tf.linalg.diag(_DAMPING * tf.linalg.diag_part(hessian) + 1)
        motion @= motion_matrix(-_solved(hessian + damping, gradient))
    return motion


def _jacobian(image: Tensor, disparity: Tensor, intrinsics: Tensor) -> Tensor:
    """[batch, height, width, 6]: how each pixel changes with (tx, ty, tz, rx, ry, rz)."""
    _, height, width = image.shape
    fx, fy, cx, cy = (intrinsics[:, i, j, None, None] for i, j in ((0, 0), (1, 1), (0, 2), (1, 2)))
    x = (tf.range(width, dtype=tf.float32) - cx) / fx
    y = (tf.range(height, dtype=tf.float32)[:, None] - cy) / fy
    padded = tf.pad(image, [[0, 0], [1, 1], [1, 1]], "SYMMETRIC")
    along_x = fx * (padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]) / 2
    along_y = fy * (padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]) / 2
    outwards = along_x * x + along_y * y
    shifts = [along_x * disparity, along_y * disparity, -outwards * disparity]
    turns = [-outwards * y - along_y, outwards * x + along_x, along_y * x - along_x * y]
    return tf.stack(shifts + turns, axis=-1)


def _solved(matrix: Tensor, right: Tensor) -> Tensor:
    """Gauss-Jordan for a positive definite `matrix` [batch, 6, 6] and `right` [batch, 6, 1].

    `tf.linalg.solve` raises on NaN, where a run should go on to say which layer made it.
    """
    system = tf.concat([matrix, right], axis=-1)
    for index in range(6):
        row = system[:, index, None] / system[:, index, None, index, None]
        system -= (system[:, :, index, None] - tf.one_hot(index, 6)[:, None]) * row
    return system[:, :, -1]
