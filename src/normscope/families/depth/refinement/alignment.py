"""Gauss-Newton on the photometric error, over the motions and a correction of the depth together.

The correction is added to the logarithm of the net's disparity. Its prior keeps it small, and
constant between the edges of the image.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import block_diag, solveh_banded

from normscope.families.depth.refinement.epipolar import moved
from normscope.families.depth.refinement.pyramid import LEAST_ERROR, Level, Warp, blurred, resized
from normscope.interface import Array

_ITERATIONS = 5  # At each level.
_MOST_GAIN = 2.0  # Of the exposure.
_LIGHTING = 3.0  # A change of brightness that is smooth over so many pixels is no error.
_OUTSIDE = 4.0  # A pixel that leaves a source costs as much as so many median squared errors.
_DAMPING = 1e-4
_LARGEST_CHANGE = 0.3  # Of the correction, in one iteration.

# The prior, in units of the photometric cost.
_NEARNESS = 0.2  # The cost of the squared correction.
_SMOOTHNESS = 12.0  # That of a step in the correction, for each pixel along the step.
_SMALL_STEP = 0.02  # Below it, that cost is quadratic.
_EDGE = 0.05  # At this difference in colour, the cost has fallen to a third.
_AT_AN_EDGE = 0.05  # The share of it that remains at any edge.


class Residuals(NamedTuple):
    """Of each source, once its exposure is matched to the target's."""

    warp: Warp
    errors: Array  # [3, sources, height, width]
    gains: Array  # [sources, 1, 1]
    squares: Array  # [sources, height, width]: the mean over the channels.
    usual: float  # The median of the squares.

    def weights(self) -> Array:
        """Cauchy's, so that what is hidden, moves or glares hardly counts."""
        return np.asarray(self.warp.is_inside / (self.usual + self.squares))

    def costs(self, usual: float) -> Array:
        """[sources, height, width]"""
        costs = np.log1p(self.squares / usual)
        return np.where(self.warp.is_inside, costs, np.log1p(_OUTSIDE))


def residuals(level: Level, disparity: Array, motions: Array) -> Residuals:
    warp, target = level.warp(disparity, motions), level.target[:, None]
    grey, own = warp.colours.mean(axis=0), target.mean(axis=0)
    counted = warp.is_inside.astype(np.float32)

    def mean(values: Array) -> Array:
        total = (values * counted).sum(axis=(1, 2), keepdims=True)
        return np.asarray(total / (counted.sum(axis=(1, 2), keepdims=True) + 1e-6))

    for _ in range(2):  # The second time without the outliers.
        theirs, ours = grey - mean(grey), own - mean(own)
        floor = LEAST_ERROR**2
        gains = np.sqrt((mean(ours**2) + floor) / (mean(theirs**2) + floor))
        gains = gains.clip(1 / _MOST_GAIN, _MOST_GAIN)
        offsets = mean(own) - gains * mean(grey)
        gaps = np.square(gains * theirs - ours)
        counted = warp.is_inside / (1 + gaps / (mean(gaps) + floor))
    errors = gains * warp.colours + offsets - target
    lighting = blurred(np.array([errors.mean(axis=0) * counted, counted], np.float32), _LIGHTING)
    errors -= lighting[0] / (lighting[1] + 1e-3)
    squares = np.square(errors).mean(axis=0)
    usual = float(np.median(squares[warp.is_inside])) if warp.is_inside.any() else 1.0
    return Residuals(warp, errors, gains, squares, usual + LEAST_ERROR**2)


def depth_flow(level: Level, warp: Warp, disparity: Array, motions: Array) -> Array:
    """[2, sources, height, width]: in pixels, as a point's log-disparity grows by 1."""
    shifts = motions[:, :3, 3].T.astype(np.float32)[..., None, None]
    scale = level.focal[:, None, None, None] * disparity / warp.distance
    return np.asarray(scale * (shifts[:2] - warp.places * shifts[2]))


def align(levels: Sequence[Level], net: Array, motions: Array) -> Array:
    """The motions alone, under the net's disparity."""
    for level in levels:
        disparity = resized(net, level.size)
        for _ in range(_ITERATIONS):
            equations = _equations(level, disparity, motions)
            motions = _moved(motions, -np.linalg.solve(equations.hessian, equations.gradient))
    return motions


def align_with_depth(levels: Sequence[Level], net: Array, motions: Array) -> tuple[Array, Array]:
    """The correction at the finest level, with a median of 0, and the motions that go with it."""
    correction = np.zeros((1, 1), np.float32)
    for level in levels[1:] or levels:  # The coarsest has too little parallax.
        disparity, correction = resized(net, level.size), resized(correction, level.size)
        for _ in range(_ITERATIONS):
            equations = _equations(level, disparity * np.exp(correction), motions)
            # The correction is eliminated first, which leaves Schur's complement for the motions.
            free, *by_motion = _solved_with_prior(level, correction, equations)
            coupling = equations.coupling.reshape(len(by_motion), -1)
            hessian = equations.hessian - coupling @ np.reshape(by_motion, coupling.shape).T
            change = -np.linalg.solve(hessian, equations.gradient - coupling @ free.ravel())
            step = -(free + np.tensordot(change, by_motion, 1)).astype(np.float32)
            correction = correction + step.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE)
            motions = _moved(motions, change)
    typical = np.median(correction)
    motions[:, :3, 3] *= np.exp(typical)
    return correction - typical, motions


class _Equations(NamedTuple):
    """The normal equations of the photometric error. Each motion has six parameters."""

    hessian: Array  # [parameters, parameters]
    gradient: Array  # [parameters]
    coupling: Array  # [parameters, height, width]: between those and each pixel's log-disparity.
    pixel_hessian: Array  # [height, width]
    pixel_gradient: Array


def _equations(level: Level, disparity: Array, motions: Array) -> _Equations:
    found, count = residuals(level, disparity, motions), len(motions)
    by_depth = depth_flow(level, found.warp, disparity, motions)
    flows = np.concatenate([_motion_flow(level, found.warp, disparity), by_depth[None]])
    # The channels are summed first. That leaves a 2 x 2 matrix and a vector for each pixel.
    slopes, weights = found.gains * found.warp.slopes, found.weights() / 3
    structure = np.einsum("icshw,jcshw->ijshw", slopes, slopes) * weights
    pull = np.einsum("icshw,cshw->ishw", slopes, found.errors) * weights
    weighted = flows[:, :1] * structure[0] + flows[:, 1:] * structure[1]
    left, right = (
        each[:6].transpose(2, 0, 1, 3, 4).reshape(count, 6, -1) for each in (weighted, flows)
    )
    hessian = block_diag(*(left @ right.swapaxes(1, 2))).astype(float)
    # This holds a motion of which the frames tell nothing, to about a pixel a step.
    pixels = np.tile([*[float(disparity.mean())] * 3, 1, 1, 1], count) * level.focal.mean()
    hessian += np.diag(_DAMPING * np.diag(hessian) + pixels**2)
    return _Equations(
        hessian,
        np.einsum("pishw,ishw->sp", flows[:6], pull).ravel().astype(float),
        np.einsum("pishw,ishw->sphw", flows[:6], weighted[6]).reshape(-1, *level.size),
        (weighted[6] * by_depth).sum(axis=(0, 1)),
        (pull * by_depth).sum(axis=(0, 1)),
    )


def _moved(motions: Array, change: Array) -> Array:
    return moved(motions, *np.split(change.reshape(-1, 6), 2, axis=1))


def _motion_flow(level: Level, warp: Warp, disparity: Array) -> Array:
    """[6, 2, sources, height, width]: in pixels, for three shifts and three turns."""
    (x, y), (a, b, c), zero = warp.places, warp.turned, np.zeros_like(warp.distance)
    near = disparity + zero
    flows = [
        [near, zero],
        [zero, near],
        [-x * near, -y * near],
        [-x * b, -c - y * b],
        [c + x * a, y * a],
        [-b, a],
    ]
    return np.asarray(np.array(flows) * (level.focal[:, None, None, None] / warp.distance))


def _solved_with_prior(level: Level, correction: Array, equations: _Equations) -> Array:
    """The pixels' equations, solved for their own gradient and for each row of the coupling."""
    diagonal = equations.pixel_hessian + _NEARNESS
    pull = equations.pixel_gradient + _NEARNESS * correction
    links = np.zeros((2, *level.size), np.float32)  # To the pixel below, and to the one beside.
    for axis in (0, 1):
        first, second = ((slice(None),) * axis + (part,) for part in (np.s_[:-1], np.s_[1:]))
        edges = np.abs(np.diff(level.target, axis=axis + 1)).mean(axis=0)
        steps = np.diff(correction, axis=axis)
        link = _SMOOTHNESS * (_AT_AN_EDGE + np.exp(-edges / _EDGE)) / np.hypot(steps, _SMALL_STEP)
        links[axis][first] = link
        diagonal[first] += link
        diagonal[second] += link
        pull[first] -= link * steps
        pull[second] += link * steps
    # The pixels are numbered along the shorter side, which makes the matrix's band narrowest.
    is_wide = level.size[1] > level.size[0]
    order: Literal["F", "C"] = "F" if is_wide else "C"
    side = min(level.size)
    band = np.zeros((side + 1, diagonal.size), order="F")
    band[0] = diagonal.ravel(order)
    band[1], band[side] = -links[int(not is_wide)].ravel(order), -links[int(is_wide)].ravel(order)
    sides = np.array([each.ravel(order) for each in (pull, *equations.coupling)], float).T
    solved = solveh_banded(band, sides, True, True, lower=True, check_finite=False)
    return np.array([each.reshape(level.size, order=order) for each in solved.T])
