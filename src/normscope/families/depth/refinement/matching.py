"""Where the target's patches lie in each source, by Lucas and Kanade's flow from coarse to fine."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from normscope.families.depth.refinement.pyramid import LEAST_ERROR, Level, blurred, resized
from normscope.interface import Array

_WINDOW = 2.0  # The deviation of a patch's weights, in pixels.
_PATCH_PIXELS = 4.0  # A patch averages about so many independent errors.
_ITERATIONS = 3
_LARGEST_CHANGE = 1.5  # In pixels, in one iteration.
_STIFFNESS = 1e-5  # A patch with squared slopes below this follows its neighbours.
_MOST_UNEXPLAINED = 0.1  # The share of a patch's variance that a true match may leave.
_LEAST_DEVIATION = 0.05  # Of a match, in pixels.
_SHARP = 0.5  # A match counts as sharp if its deviation is below this in some direction.
_MATCHES = 600


class Matches(NamedTuple):
    """Of one source. An edge fixes a match in one direction only, and a blank patch in none."""

    rays: Array  # [matches, 3]: in the target's camera, at a depth of 1.
    # [matches, 2, 3]: from a point in the source's camera, at a depth near 1, to its distance from
    # the match in standard deviations.
    projections: Array
    is_sharp: Array  # [matches]


def on_grid(planes: Array) -> Array:
    """From [..., height, width] to [..., matches]."""
    stride = max(round(np.sqrt(np.prod(planes.shape[-2:]) / _MATCHES)), 1)
    chosen = planes[..., stride // 2 :: stride, stride // 2 :: stride]
    return chosen.reshape(*planes.shape[:-2], -1).astype(float)


def find_matches(levels: Sequence[Level], places: Array, gains: Array) -> list[Matches]:
    """`places` are a first guess at the coarsest level, and `gains` even out the exposure."""
    flow = places - levels[0].rays[:2, None]  # [2, sources, height, width]
    for level in levels:
        flow = np.array([[resized(plane, level.size) for plane in axis] for axis in flow])
        for _ in range(_ITERATIONS):
            flow, precisions = _improved(level, flow, gains)
    finest, found = levels[-1], []
    rays = on_grid(finest.rays).T
    for source in range(flow.shape[1]):
        xx, xy, yy = on_grid(precisions[:, source])
        precision, axes = np.linalg.eigh(np.array([[xx, xy], [xy, yy]]).T)
        precision = precision.clip(0) / (1 + precision.clip(0) * _LEAST_DEVIATION**2)
        whitening = np.sqrt(precision)[..., None] * axes.swapaxes(1, 2) * finest.focal
        matched = rays[:, :2] + on_grid(flow[:, source]).T
        projections = np.concatenate([whitening, -whitening @ matched[..., None]], axis=-1)
        found.append(Matches(rays, projections, precision[:, 1] > _SHARP**-2))
    return found


def _improved(level: Level, flow: Array, gains: Array) -> tuple[Array, Array]:
    """A better flow, and the inverse of its covariance in pixels, as (xx, xy, yy).

    Each patch has a brightness of its own, so that shadows and glare count less.
    """
    sampled, is_inside = level.sample(level.rays[:2, None] + flow)
    grey, across, down = gains * sampled.mean(axis=1)
    errors, focal = grey - level.target.mean(axis=0), level.focal[:, None, None, None]
    pixels = flow * focal
    wanted = across * pixels[0] + down * pixels[1] - errors  # Of the slopes times the flow.
    share = blurred(is_inside.astype(np.float32), _WINDOW) + 1e-6
    terms = np.array([across, down, wanted, errors, grey])
    means = blurred(terms * is_inside, _WINDOW) / share
    first, second = [0, 0, 1, 0, 1, 3, 4], [0, 1, 1, 2, 2, 3, 4]
    products = blurred(terms[first] * terms[second] * is_inside, _WINDOW)
    xx, xy, yy, xw, yw, *variances = products - share * means[first] * means[second]
    around = blurred(pixels, _WINDOW)
    a, c = xx + _STIFFNESS, yy + _STIFFNESS
    u, v = xw + _STIFFNESS * around[0], yw + _STIFFNESS * around[1]
    solved = np.array([c * u - xy * v, a * v - xy * u]) / (a * c - xy**2)
    unexplained, contrast = np.abs(variances) / share
    is_alike = is_inside & (unexplained < _MOST_UNEXPLAINED * contrast)
    precisions = np.array([xx, xy, yy]) * is_alike * _PATCH_PIXELS / (unexplained + LEAST_ERROR**2)
    return flow + (solved - pixels).clip(-_LARGEST_CHANGE, _LARGEST_CHANGE) / focal, precisions
