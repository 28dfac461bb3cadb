"""Resizing arrays [height, width, ...] so that their outer edges stay their edges."""

import numpy as np

from normscope.interface import Array


def resize_bilinear(image: Array, size: tuple[int, int]) -> Array:
    """In float32, without smoothing. At half the size this is the mean of each 2x2 block."""
    image = image.astype(np.float32)
    for axis, length in enumerate(size):
        source = image.shape[axis]
        if source == length:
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


def resize_area(image: Array, size: tuple[int, int]) -> Array:
    """In float32: the mean over the part of the image that each new pixel covers."""
    for axis, length in enumerate(size):
        source = image.shape[axis]
        edges = np.arange(length + 1) * source / length
        taps = edges[:-1].astype(int) + np.arange(-(-source // length) + 1)[:, None]
        overlaps = (np.minimum(taps + 1, edges[1:]) - np.maximum(taps, edges[:-1])).clip(0)
        shape = [len(taps), length, *[1] * (image.ndim - axis - 1)]
        shares = (overlaps * length / source).astype(np.float32).reshape(shape)
        parts = [image.take(t, axis, mode="clip") * s for t, s in zip(taps, shares, strict=True)]
        image = sum(parts[1:], parts[0])
    return image
