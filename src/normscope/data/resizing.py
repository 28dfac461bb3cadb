"""Resizing arrays [height, width, ...] so that their outer edges stay their edges."""

import numpy as np

from normscope.interface import Array

_BAND_VALUES = 2**15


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
        taps, shares = _overlaps(image.shape[axis], length)
        image = _weighted_sum(image, axis, taps[:, kept[axis]], shares[:, kept[axis]])
    return image


def enlarge_by_area(
    images: Array, size: tuple[int, int], kept: tuple[slice, slice], *, mirrored: bool = False
) -> Array:
    """`resize_area` of 8-bit [count, height, width, ...] to a larger size, rounded down to 8 bits.

    A new pixel then covers at most two old ones, and the second is where the next new pixel
    begins. So the image is stretched once by repeating pixels, and then neighbours are mixed.
    NumPy does that fastest on flat bands of rows that stay in the processor's cache.
    """
    count, height, width = images.shape[:3]
    lines = images.reshape(count, height, -1)
    channels = lines.shape[-1] // width
    rows, down = _beginnings(height, size[0], kept[0])
    columns, across = _beginnings(width, size[1], kept[1])
    if mirrored:
        columns, across = columns[::-1], across[::-1, ::-1]
    entries = (channels * columns[:, None] + np.arange(channels)).ravel()
    line, step = len(entries), _BAND_VALUES // len(entries) + 1  # A line has one spare pixel.
    across = np.tile(np.pad(across, [(0, 0), (0, 1)]).repeat(channels, axis=1), step)
    result = np.empty((count, down.shape[1], line - channels), np.uint8)
    for top in range(0, down.shape[1], step):
        shares = down[:, top : top + step].repeat(line, axis=1)
        end = shares.shape[1] - channels
        mixed, other = np.zeros_like(shares)
        for image, enlarged in zip(lines, result, strict=True):
            band = image[rows[top : top + step + 1]].take(entries, 1, mode="wrap")  # Checks least.
            values = band.astype(np.float32).ravel()
            np.multiply(values[:-line], shares[0], out=mixed)
            mixed += np.multiply(values[line:], shares[1], out=other)
            np.multiply(mixed[channels:], across[1, :end], out=other[:end])
            mixed[:end] *= across[0, :end]
            mixed[:end] += other[:end]
            enlarged[top : top + step] = mixed.reshape(-1, line)[:, :-channels]
    return result.reshape(count, down.shape[1], -1, *images.shape[3:])


def _beginnings(source: int, length: int, kept: slice) -> tuple[Array, Array]:
    """The old pixel that each kept new one begins in, and one more; and the shares [2, kept]."""
    taps, shares = _overlaps(source, length)
    first, second = taps[:, kept]
    return np.append(first, min(second[-1], source - 1)), shares[:, kept]


def _overlaps(source: int, length: int) -> tuple[Array, Array]:
    """Both [terms, length]: the old pixels that a new one covers, and their shares of it."""
    edges = np.arange(length + 1) * source / length
    taps = edges[:-1].astype(int) + np.arange(-(-source // length) + 1)[:, None]
    overlaps = (np.minimum(taps + 1, edges[1:]) - np.maximum(taps, edges[:-1])).clip(0)
    return taps, (overlaps * length / source).astype(np.float32)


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
