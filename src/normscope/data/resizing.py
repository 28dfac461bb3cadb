"""Resizing arrays [height, width, ...] so that their outer edges stay their edges."""

from functools import lru_cache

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


def enlarge_by_area(
    images: Array, size: tuple[int, int], kept: tuple[slice, slice], *, mirrored: bool = False
) -> Array:
    """The `kept` rows and columns of enlarged 8-bit [count, height, width, ...].

    A new pixel is the mean over the area that it covers, rounded down to 8 bits. It covers at most
    two old ones, and the second is where the next new pixel begins. So the image is stretched once
    by repeating pixels, and then neighbours are mixed. NumPy does that fastest on flat bands of
    rows that stay in the processor's cache.
    """
    count, height, width = images.shape[:3]
    channels = images[0, 0, 0].size
    rows, down = _beginnings(height, size[0], kept[0])
    columns, across = _beginnings(width, size[1], kept[1])
    lines = images.reshape(count, height, -1)[:, rows[0] : rows[-1] + 1]
    stretched = _with_columns(lines, columns, channels, mirrored)
    line = stretched.shape[-1]  # It has one spare pixel.
    step, rows = _BAND_VALUES // line + 1, rows - rows[0]
    shares = np.zeros((2, step, line), np.float32)
    across = across[::-1, ::-1] if mirrored else across
    shares[..., :-channels] = across.repeat(channels, 1)[:, None]
    result = np.empty((count, len(rows) - 1, line), np.uint8)
    values, other = np.empty((2, step + 1, line), np.float32)
    (left, right), flat = shares.reshape(2, -1), values.ravel()
    for top in range(0, len(rows) - 1, step):
        own, below = down[:, top : top + step, None]
        length, end = len(own), len(own) * line - channels
        upper, lower, spare = values[:length], values[1 : length + 1], other.ravel()[:end]
        for image, enlarged in zip(stretched, result, strict=True):
            values[: length + 1] = image.take(rows[top : top + step + 1], 0)
            np.multiply(lower, below, out=other[:length])
            upper *= own
            upper += other[:length]
            np.multiply(flat[channels : channels + end], right[:end], out=spare)
            flat[:end] *= left[:end]
            flat[:end] += spare
            enlarged[top : top + step] = upper
    return result[..., :-channels].reshape(count, len(rows) - 1, -1, *images.shape[3:])


def _with_columns(lines: Array, columns: Array, channels: int, mirrored: bool) -> Array:
    """Of [..., width * channels]. Columns that follow one another are copied together."""
    if mirrored:
        entries = (channels * columns[::-1, None] + np.arange(channels)).ravel()
        return lines.take(entries, -1, mode="wrap")  # The mode that checks least.
    breaks = np.flatnonzero(np.diff(columns) != 1)
    starts, ends = channels * columns[[0, *breaks + 1]], channels * (columns[[*breaks, -1]] + 1)
    return np.concatenate([lines[..., a:b] for a, b in zip(starts, ends, strict=True)], axis=-1)


def _beginnings(source: int, length: int, kept: slice) -> tuple[Array, Array]:
    """The old pixel that each kept new one begins in, and one more; and the shares [2, kept]."""
    taps, shares = pixel_overlaps(source, length)
    first, second = taps[:, kept]
    return np.append(first, min(second[-1], source - 1)), shares[:, kept]


@lru_cache(maxsize=256)
def pixel_overlaps(source: int, length: int) -> tuple[Array, Array]:
    """Both [terms, length]: the old pixels that a new one covers, and their shares of it."""
    edges = np.arange(length + 1) * source / length
    taps = edges[:-1].astype(int) + np.arange(-(-source // length) + 1)[:, None]
    overlaps = (np.minimum(taps + 1, edges[1:]) - np.maximum(taps, edges[:-1])).clip(0)
    return taps, (overlaps * length / source).astype(np.float32)
