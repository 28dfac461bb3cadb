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


def resize_area(
    image: Array, size: tuple[int, int], kept: tuple[slice, slice] = (slice(None), slice(None))
) -> Array:
    """In float32: the mean over the part of the image that each new pixel covers.

    Only the `kept` rows and columns of the result are computed.
    """
    for axis, length in enumerate(size):
        source = image.shape[axis]
        edges = np.arange(length + 1) * source / length
        taps = edges[:-1].astype(int) + np.arange(-(-source // length) + 1)[:, None]
        overlaps = (np.minimum(taps + 1, edges[1:]) - np.maximum(taps, edges[:-1])).clip(0)
        shares = (overlaps * length / source).astype(np.float32)
        image = _weighted_sum(image, axis, taps[:, kept[axis]], shares[:, kept[axis]])
    return image


def _weighted_sum(image: Array, axis: int, taps: Array, shares: Array) -> Array:
    """`taps` and `shares` are [terms, new length]. NumPy is fastest in place, along whole rows."""
    total = None
    for places, weights in zip(taps, shares, strict=True):
        term = image.take(places, axis, mode="clip").astype(
            np.result_type(image, weights), copy=False
        )
        rows = term.reshape(len(term), -1)
        rows *= weights.repeat(rows.shape[1] // len(weights)) if axis else weights[:, None]
        total = term if total is None else np.add(total, term, out=total)
    return np.asarray(total)
