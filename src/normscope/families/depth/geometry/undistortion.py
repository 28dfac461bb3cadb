"""Resampling a real lens' frames as a pinhole camera in its place would have filmed them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from normscope.data.orientation import UPRIGHT, Orientation
from normscope.families.depth.geometry.intrinsics import Size, camera_matrix, parameters_of, resized
from normscope.families.depth.geometry.lenses import Lens
from normscope.interface import Array

OVERSAMPLING = 2  # Frames are resampled at this multiple of the wanted size, to stay sharp.

# From the middle to a corner. Further out, a pinhole spends its pixels on stretching the rim, and
# a fisheye's image circle may have ended.
_WIDEST_DEGREES = 65
_ZOOMS = 1.01 ** np.arange(140)  # Up to 4.
_CHECKED = 65  # Points along each side of the grid on which a zoom is tried.
_ONE_PIXEL = (1, 1)

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Undistortion:
    """Both cameras are (fx, fy, cx, cy) for a frame of one pixel, so any size can be served."""

    lens: Lens
    camera: Numbers
    pinhole: Numbers
    orientation: Orientation = UPRIGHT  # From the frames that the lens was calibrated on.

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Undistortion":
        (model, coefficients), turn = stored["lens"], Orientation(*stored["orientation"])
        lens = Lens(model, tuple(coefficients))
        return cls(lens, tuple(stored["camera"]), tuple(stored["pinhole"]), turn)

    def intrinsics(self, size: Size) -> Array:
        """Of the undistorted frames."""
        return resized(camera_matrix(*self.pinhole), _ONE_PIXEL, size)

    def of_image(self, image: Array) -> Array:
        """8-bit [height, width, 3], to a size that is `OVERSAMPLING` times smaller."""
        rows, shares = bilinear_taps(self, (image.shape[0], image.shape[1]))
        return np.rint((image.reshape(-1, 3)[rows] * shares).sum(axis=0)).astype(np.uint8)

    def of_depth(self, depth: Array) -> Array:
        """From the nearest pixel, so that no edge or hole is blended. Depth along z stays as is."""
        x, y = _places(self, (depth.shape[0], depth.shape[1]))
        return depth[np.rint(y).astype(int), np.rint(x).astype(int)]

    def source_of(self, x: Array, y: Array) -> Array:
        """[2, ...]: where undistorted points lie in the frame. Its edges are at -0.5 and 0.5."""
        (fx, fy, cx, cy), axes = self.pinhole, self.orientation.axes()
        rays = np.tensordot(axes.T, [(x - cx) / fx, (y - cy) / fy], 1)
        x, y = np.tensordot(axes, self.lens.distort(*rays), 1)
        fx, fy, cx, cy = self.camera
        return np.array([fx * x + cx, fy * y + cy])


def fitted_to(
    lens: Lens, matrix: Array, size: Size, orientation: Orientation = UPRIGHT
) -> Undistortion | None:
    """The pinhole is as sharp in the middle as the lens, and zooms in until it has no blank pixel.

    None if no zoom achieves that.
    """
    fx, fy, cx, cy = camera = parameters_of(resized(matrix, size, _ONE_PIXEL))
    # In some models, the focal length alone is not the scale in the middle.
    scale = float(np.diff(lens.distort(np.array([-1e-6, 1e-6]), np.zeros(2))[0])[0]) / 2e-6
    if not scale > 0:
        return None
    least = np.hypot(0.5 / fx, 0.5 / fy) / np.tan(np.radians(_WIDEST_DEGREES))
    grid = np.meshgrid(*[np.linspace(-0.5, 0.5, _CHECKED)] * 2)
    for zoom in (max(round(scale, 6), least) * _ZOOMS).tolist():
        found = Undistortion(lens, camera, (zoom * fx, zoom * fy, cx, cy), orientation)
        x, y = places = found.source_of(*grid)
        # Past the angles that it was fitted on, a polynomial may fold back into the frame.
        if (np.abs(places) <= 0.5 + 1e-9).all() and min(np.diff(x).min(), np.diff(y.T).min()) > 0:
            return found
    return None


def as_pinhole(
    read: Callable[[Size], Array], size: Size, undistortion: Undistortion | None
) -> Array:
    """A frame of `size`. `read` gives it as filmed, at any size."""
    return undistortion.of_image(read(oversampled(size))) if undistortion else read(size)


def oversampled(size: Size) -> Size:
    return OVERSAMPLING * size[0], OVERSAMPLING * size[1]


@lru_cache(maxsize=4)
def bilinear_taps(undistortion: Undistortion, size: Size) -> tuple[Array, Array]:
    """For each new pixel, the rows [taps, ., .] of the flat image that it mixes, and their shares.

    It is the mean of a block of bilinear samples.
    """
    (height, width), (x, y) = size, _places(undistortion, size)
    left, top = np.minimum(x.astype(int), width - 2), np.minimum(y.astype(int), height - 2)
    across, down = x - left, y - top
    rows = [(top + i) * width + left + j for i in (0, 1) for j in (0, 1)]
    shares = [i * j for i in (1 - down, down) for j in (1 - across, across)]

    def by_block(values: Array) -> Array:
        blocks = values.reshape(4, height // OVERSAMPLING, OVERSAMPLING, -1, OVERSAMPLING)
        return np.concatenate(np.concatenate(blocks.transpose(0, 2, 4, 1, 3)))

    weights = by_block(np.array(shares, np.float32))[..., None] / OVERSAMPLING**2
    return by_block(np.array(rows, np.int32)), weights


@lru_cache(maxsize=4)
def _places(undistortion: Undistortion, size: Size) -> Array:
    """[2, height, width]: the (x, y) that each pixel comes from, in pixels."""
    sides = np.array(size[::-1])[:, None, None]
    centres = (np.indices(size)[::-1] + 0.5) / sides - 0.5
    return ((undistortion.source_of(*centres) + 0.5) * sides - 0.5).clip(0, sides - 1)
