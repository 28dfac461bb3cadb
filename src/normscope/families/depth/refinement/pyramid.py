"""A snippet's frames at several sizes, and a source as the target's camera sees it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation, gaussian_filter

from normscope.families.depth.geometry import intrinsics as cameras
from normscope.interface import Array

LEAST_ERROR = 0.004  # Of colours in [0, 1]: about one grey level.

_FEWEST_PIXELS = 150  # Of the coarsest level.
_MOST_PIXELS = 20_000  # Of the finest. Larger frames get a correction of that size, enlarged.
_FIXED, _WINDOW = 0.1, 1.5  # In pixels: a shift that counts as none, and a patch's deviation.
_NEAREST = 0.05  # A point that a source sees at less than this share of its depth is left out.


class Warp(NamedTuple):
    """All sources at the target's pixels. The arrays are [..., sources, height, width]."""

    colours: Array  # [3, ...]
    slopes: Array  # [2, 3, ...]: of the colours, along the source's x and y.
    is_inside: Array
    places: Array  # [2, ...]: x and y in the source's camera, at a depth of 1.
    turned: Array  # [3, ...]: the target's rays in the source's axes.
    distance: Array  # The depth in the source, over that in the target.


class Level:
    """`frames` are uint8 [1 + sources, height, width, 3], with the target first."""

    def __init__(
        self, frames: Array, intrinsics: Array, size: tuple[int, int], fixed: Array
    ) -> None:
        self.size = size
        self.is_fixed = resized(fixed, size) > 0.25  # See `_fixed_pixels`.
        camera = cameras.resized(intrinsics, frames.shape[1:3], size).astype(np.float32)
        self.focal, self._centre = np.diag(camera)[:2], camera[:2, 2]
        planes = frames.transpose(3, 0, 1, 2).astype(np.float32) / 255
        images = np.array([[resized(plane, size) for plane in channel] for channel in planes])
        self.target, sources = images[:, 0], images[:, 1:]
        down, across = np.gradient(sources, axis=(2, 3))
        self._table = np.concatenate([sources, across, down]).reshape(9, -1)

    @cached_property
    def rays(self) -> Array:
        """[3, height, width]: the point at depth 1 behind each pixel."""
        rows, columns = np.indices(self.size, np.float32)
        x, y = (np.array([columns, rows]) - self._centre[:, None, None]) / self.focal[:, None, None]
        return np.array([x, y, np.ones_like(x)])

    def warp(self, disparity: Array, motions: Array) -> Warp:
        """`motions` [sources, 4, 4] map points from the target's camera into each source's."""
        rotations, shifts = np.split(motions[:, :3].astype(np.float32), [3], axis=-1)
        turned = (rotations @ self.rays.reshape(3, -1)).swapaxes(0, 1).reshape(3, -1, *self.size)
        *planar, distance = turned + shifts.swapaxes(0, 1)[..., None] * disparity
        is_ahead, distance = distance > _NEAREST, np.maximum(distance, _NEAREST)
        places = np.array(planar) / distance
        sampled, is_inside = self.sample(places)
        return Warp(sampled[0], sampled[1:], is_ahead & is_inside, places, turned, distance)

    def sample(self, places: Array) -> tuple[Array, Array]:
        """The colours and their two slopes [3, 3, ...], and which pixels can be compared."""
        height, width = self.size
        x, y = places * self.focal[:, None, None, None] + self._centre[:, None, None, None]
        is_inside = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1) & ~self.is_fixed
        x, y = x.clip(0, width - 1), y.clip(0, height - 1)
        left, top = np.minimum(np.floor(x), width - 2), np.minimum(np.floor(y), height - 2)
        first = (np.arange(len(x))[:, None, None] * height + top.astype(int)) * width
        first += left.astype(int)
        a, b, c, d = (self._table.take(first + step, 1) for step in (0, 1, width, width + 1))
        upper, lower = a + (b - a) * (x - left), c + (d - c) * (x - left)
        return (upper + (lower - upper) * (y - top)).reshape(3, 3, *x.shape), is_inside


def pyramid(frames: Array, intrinsics: Array) -> list[Level]:
    """From the coarsest level to the finest, each with twice the sides of the one before."""
    size = np.array(frames.shape[1:3])
    size = size * min(1.0, np.sqrt(_MOST_PIXELS / size.prod()))
    sizes = [size]
    while sizes[-1].prod() >= 4 * _FEWEST_PIXELS and sizes[-1].min() >= 8:
        sizes.append(sizes[-1] / 2)
    rounded = [(round(height), round(width)) for height, width in sizes]
    fixed = _fixed_pixels(
        np.array([resized(frame.mean(axis=-1) / 255, rounded[0]) for frame in frames])
    )
    return [Level(frames, intrinsics, each, fixed) for each in reversed(rounded)]


def _fixed_pixels(grey: Array) -> Array:
    """Textured parts that stay in place while most others move, such as a bonnet or a caption."""
    slopes = blurred(np.square(np.gradient(grey[0])).sum(axis=0), _WINDOW)
    changes = blurred(np.square(grey[1:] - grey[0]), _WINDOW).max(axis=0)
    is_textured = slopes > (3 * LEAST_ERROR) ** 2
    is_fixed = is_textured & (changes < _FIXED**2 * slopes)
    if is_fixed.sum() > is_textured.sum() / 2:
        return np.zeros_like(is_fixed)
    return np.asarray(binary_dilation(is_fixed, iterations=round(2 * _WINDOW)))


def resized(plane: Array, size: tuple[int, int]) -> Array:
    """Bilinear, and without aliasing where it shrinks."""
    image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def blurred(planes: Array, deviation: float) -> Array:
    """Over the last two axes."""
    return np.asarray(gaussian_filter(planes, deviation, axes=(-2, -1), truncate=2.5))
