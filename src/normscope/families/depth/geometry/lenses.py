"""Where a real lens puts the ray that a pinhole would put at (x, y) = (X / Z, Y / Z).

The formulas and the order of their coefficients are those of OpenCV, COLMAP and Kalibr.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from normscope.interface import Array

Points = tuple[Array, Array]


class Lens(NamedTuple):
    model: str  # One of `MODELS`, or what a camera file calls one that is not.
    coefficients: Sequence[float] = ()  # Those that are missing at the end are 0.

    def distort(self, x: Array, y: Array) -> Points:
        """NaN for a ray that the model has no place for."""
        formula, count = MODELS[self.model]
        with np.errstate(all="ignore"):
            return formula(x, y, np.pad(self.coefficients, (0, count - len(self.coefficients))))


def _radial_tangential(x: Array, y: Array, c: Array) -> Points:
    k1, k2, p1, p2, k3, k4, k5, k6, *prism = c
    r2 = x * x + y * y
    radial = polyval(r2, [1, k1, k2, k3]) / polyval(r2, [1, k4, k5, k6])
    dx, dy = _decentring(x, y, p1, p2, prism)
    return x * radial + dx, y * radial + dy


def _decentring(x: Array, y: Array, p1: float, p2: float, prism: Sequence[float]) -> Points:
    """The tangential and the thin-prism terms."""
    r2 = x * x + y * y
    return (
        2 * p1 * x * y + p2 * (r2 + 2 * x * x) + polyval(r2, [0, *prism[:2]]),
        2 * p2 * x * y + p1 * (r2 + 2 * y * y) + polyval(r2, [0, *prism[2:]]),
    )


def _radius(x: Array, y: Array) -> Array:
    return np.maximum(np.hypot(x, y), 1e-12)  # It is divided by.


def _equidistant(x: Array, y: Array, c: Array) -> Points:
    radius = _radius(x, y)
    angle = np.arctan(radius)
    scale = angle * polyval(angle**2, [1, *c]) / radius
    return x * scale, y * scale


def _thin_prism_fisheye(x: Array, y: Array, c: Array) -> Points:
    k1, k2, p1, p2, k3, k4, sx, sy = c
    dx, dy = _decentring(*_equidistant(x, y, np.zeros(1)), p1, p2, [sx, 0, sy, 0])
    x, y = _equidistant(x, y, np.array([k1, k2, k3, k4]))
    return x + dx, y + dy


def _fisheye_624(x: Array, y: Array, c: Array) -> Points:
    x, y = _equidistant(x, y, c[:6])
    dx, dy = _decentring(x, y, c[7], c[6], c[8:].tolist())
    return x + dx, y + dy


def _fov(x: Array, y: Array, c: Array) -> Points:
    radius, omega = _radius(x, y), c[0] or 1e-9
    scale = np.arctan(2 * radius * np.tan(omega / 2)) / (omega * radius)
    return x * scale, y * scale


def _division(x: Array, y: Array, c: Array) -> Points:
    scale = 2 / (1 + np.sqrt(1 - 4 * c[0] * (x * x + y * y)))
    return x * scale, y * scale


def _unified(x: Array, y: Array, c: Array) -> Points:
    """Mei's: xi, and then the radial and tangential coefficients."""
    z = 1 + c[0] * np.sqrt(1 + x * x + y * y)
    return _radial_tangential(x / z, y / z, c[1:])


def _extended_unified(x: Array, y: Array, c: Array) -> Points:
    alpha, beta = c
    z = alpha * np.sqrt(1 + beta * (x * x + y * y)) + 1 - alpha
    return x / z, y / z


def _double_sphere(x: Array, y: Array, c: Array) -> Points:
    (xi, alpha), r2 = c, x * x + y * y
    shifted = 1 + xi * np.sqrt(1 + r2)
    z = alpha * np.sqrt(r2 + shifted**2) + (1 - alpha) * shifted
    return x / z, y / z


# With the most coefficients that each takes.
MODELS: dict[str, tuple[Callable[[Array, Array, Array], Points], int]] = {
    "radtan": (_radial_tangential, 12),
    "equidistant": (_equidistant, 4),
    "thin_prism_fisheye": (_thin_prism_fisheye, 8),
    "fisheye624": (_fisheye_624, 12),
    "fov": (_fov, 1),
    "division": (_division, 1),
    "omni": (_unified, 13),
    "eucm": (_extended_unified, 2),
    "ds": (_double_sphere, 2),
}
