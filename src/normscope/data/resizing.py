"""Resizing arrays [height, width, ...] with pixel centres at half-integers, without smoothing."""

import numpy as np

from normscope.interface import Array


def resize_bilinear(image: Array, size: tuple[int, int]) -> Array:
    """In float32. At half the size this is the mean of each 2x2 block."""
    image = image.astype(np.float32)
    for axis, length in enumerate(size):
        if (source := image.shape[axis]) == length:
            continue
        places = ((np.arange(length) + 0.5) * source / length - 0.5).clip(0, source - 1)
        before = places.astype(int)
        after = np.minimum(before + 1, source - 1)
        share = (places - before).astype(np.float32).reshape(-1, *[1] * (image.ndim - axis - 1))
        image = image.take(before, axis) * (1 - share) + image.take(after, axis) * share
    return image


def resize_nearest(image: Array, size: tuple[int, int]) -> Array:
    for axis, length in enumerate(size):
        image = image.take((2 * np.arange(length) + 1) * image.shape[axis] // (2 * length), axis)
    return image
