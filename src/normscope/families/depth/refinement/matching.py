"""Where the target's patches lie in each source, by Lucas and Kanade's flow from coarse to fine."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from normscope.families.depth.refinement.pyramid import Level, resized
from normscope.interface import Array

_WINDOW = 2.0  # The deviation of a patch's weights, in pixels.
_ITERATIONS = 3
_STIFFNESS = 1e-5  # A patch with squared slopes below this mostly keeps its flow.
_LEAST_ERROR = 0.004
_LEAST_DEVIATION = 0.05  # Of a match, in pixels.
_PATCH_PIXELS = 4.0  # So many independent errors are averaged in a patch.
_MATCHES = 600
_UNLIKE = 0.1


class Matches(NamedTuple):
    """Of one source. Points are at depth 1 in their camera."""

    rays: Array  # [matches, 3]: in the target.
    places: Array  # [matches, 2]: in the source.
    whitening: Array  # [matches, 2, 2]: turns an error of a place into standard deviations.


def matches(levels: Sequence[Level], places: Array) -> list[Matches]:
    """`places` [2, sources, height, width] are a first guess, at the coarsest level."""
    flow = places - levels[0].rays[:2, None]
    for level in levels:
        flow = np.array([[resized(plane, level.size) for plane in axis] for axis in flow])
        focal = level.focal[:, None, None, None]
        for _ in range(_ITERATIONS):
            pixels, structure, variance = _improved(level, flow * focal)
            flow = pixels / focal
    stride = max(round(np.sqrt(np.prod(level.size) / _MATCHES)), 1)
    grid = np.s_[..., stride // 2 :: stride, stride // 2 :: stride]
    rays, found = level.rays[grid].reshape(3, -1).T.astype(float), []
    for source in range(flow.shape[1]):
        xx, xy, yy = (structure[:, source] * _PATCH_PIXELS / variance[source])[grid].reshape(3, -1)
        precision, axes = np.linalg.eigh(np.array([[xx, xy], [xy, yy]], float).T)
        precision = precision.clip(0) / (1 + precision.clip(0) * _LEAST_DEVIATION**2)
        whitening = np.sqrt(precision)[..., None] * axes.swapaxes(1, 2) * level.focal
        found.append(Matches(rays, rays[:, :2] + flow[:, source][grid].reshape(2, -1).T, whitening))
    return found


def _improved(level: Level, flow: Array) -> tuple[Array, Array, Array]:
    """A better flow in pixels, each patch's squared slopes (xx, xy, yy), and its error's variance.

    Each patch has a brightness of its own, so that exposure and glare do not count.
    """
    sampled, is_inside = level.sample(level.rays[:2, None] + flow / level.focal[:, None, None, None])
    colours, across, down = sampled.mean(axis=1)
    errors = colours - level.target.mean(axis=0)
    wanted = across * flow[0] + down * flow[1] - errors  # What the slopes times the flow should be.
    terms = [across, down, wanted, errors, across**2, across * down, down**2]
    terms += [across * wanted, down * wanted, errors**2, colours, colours**2]
    *sums, share = gaussian_filter(
        np.array([*terms, np.ones_like(errors)]) * is_inside, _WINDOW, axes=(2, 3), truncate=2.5
    )
    x, y, w, e, xx, xy, yy, xw, yw, ee, c1, c2 = np.array(sums) / (share + 1e-6)
    xx, xy, yy, xw, yw = share * [xx - x * x, xy - x * y, yy - y * y, xw - x * w, yw - y * w]
    around = gaussian_filter(flow, _WINDOW, axes=(2, 3), truncate=2.5)
    a, c = xx + _STIFFNESS, yy + _STIFFNESS
    u, v = xw + _STIFFNESS * around[0], yw + _STIFFNESS * around[1]
    solved = np.array([c * u - xy * v, a * v - xy * u]) / (a * c - xy**2)
    unlike = np.abs(ee - e * e) / (np.abs(c2 - c1 * c1) + 1e-8)
    structure = np.array([xx, xy, yy]) * (is_inside & (unlike < _UNLIKE))
    return flow + (solved - flow).clip(-1.5, 1.5), structure, np.abs(ee - e * e) + _LEAST_ERROR**2
