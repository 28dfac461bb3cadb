"""A camera as a calibration tool describes it."""

from typing import NamedTuple

import numpy as np

from normscope.errors import UserError
from normscope.families.depth.geometry.intrinsics import Size
from normscope.families.depth.geometry.lenses import Lens
from normscope.interface import Array

_PINHOLES_AT_ZERO = ("", "radtan", "fov", "division")  # A fisheye distorts without coefficients.


class Calibration(NamedTuple):
    matrix: Array  # The centre of the first pixel is at (0, 0).
    size: Size | None  # Of the images that were calibrated.
    lens: Lens | None = None  # None for a pinhole. Its model is empty if the file leaves it open.
    name: str = ""  # In a rig.


def lens_of(model: str, coefficients: Array) -> Lens | None:
    if model in _PINHOLES_AT_ZERO and not coefficients.any():
        return None
    return Lens(model, tuple(np.trim_zeros(coefficients, "b").tolist()))


def checked_size(where: str, width: float, height: float) -> Size:
    if min(width, height) < 1:
        raise UserError(f"{where}: the images' size is {width:g}x{height:g}, but should be pixels.")
    return round(height), round(width)
