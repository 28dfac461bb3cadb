"""Gauss-Newton on the photometric error, over the motions and a correction of the depth together.

The correction is added to the logarithm of the net's disparity. Its prior keeps it small, and
constant between the edges of the image.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded
from scipy.spatial.transform import Rotation

from normscope.families.depth.refinement.pyramid import Level, Warp
from normscope.interface import Array

_LEAST_ERROR = 0.004  # Of colours in [0, 1]: about one grey level.
_OUTLIER = 1.0  # In median errors. A pixel with this error counts half.
_SMOOTHNESS = 10.0  # The cost of a step in the correction, per pixel of its edge.
_SMALL_STEP = 0.02  # Below it, that cost is quadratic.
_EDGE = 0.05  # A difference in colour at which the cost falls to a third.
_EDGE_FLOOR = 0.05
_NEARNESS = 0.05  # The cost of the squared correction.
_LARGEST_CHANGE = 0.3  # Of the correction, in one iteration.
_DAMPING = 1e-4
_MOST_GAIN = 2.0
_LOCAL = 0
_FARTHER = 0.0
from scipy.ndimage import gaussian_filter


class Residuals(NamedTuple):
    """Of each source, once its exposure is matched to the target's."""

    warp: Warp
    errors: Array  # [3, sources, height, width]
    gains: Array  # [sources, 1, 1]
    squares: Array  # [sources, height, width]: the mean over the channels.
    usual: float  # The median of the squares.

    def weights(self) -> Array:
        """Cauchy's, so that what is hidden, moves or glares hardly counts."""
        return np.asarray(self.warp.is_inside / (_OUTLIER**2 * self.usual + self.squares))

    def costs(self, usual: float) -> Array:
        """[sources, height, width]. A pixel that leaves the source costs as much as an outlier."""
        costs = np.log1p(self.squares / usual)
        return np.where(self.warp.is_inside, costs, np.log1p(4.0))


def residuals(level: Level, disparity: Array, motions: Array) -> Residuals:
    warp, target = level.warp(disparity, motions), level.target[:, None]
    grey, own = warp.colours.mean(axis=0), target.mean(axis=0)
    counted = warp.is_inside.astype(np.float32)

    def mean(values: Array) -> Array:
        total = (values * counted).sum(axis=(1, 2), keepdims=True)
        return np.asarray(total / (counted.sum(axis=(1, 2), keepdims=True) + 1e-6))

    for _ in range(2):  # The second time without the outliers.
        theirs, ours = grey - mean(grey), own - mean(own)
        floor = _LEAST_ERROR**2
        gains = np.sqrt((mean(ours**2) + floor) / (mean(theirs**2) + floor))
        gains = gains.clip(1 / _MOST_GAIN, _MOST_GAIN)
        offsets = mean(own) - gains * mean(grey)
        gaps = np.square(gains * theirs - ours)
        counted = warp.is_inside / (1 + gaps / (mean(gaps) + floor))
    errors = gains * warp.colours + offsets - target
    if _LOCAL:
        b = lambda x: gaussian_filter(x, _LOCAL, axes=(-2, -1), truncate=2.5)
        errors = errors - b(errors.mean(0) * counted) / (b(counted) + 1e-3)
    squares = np.square(errors).mean(axis=0)
    usual = float(np.median(squares[warp.is_inside])) if warp.is_inside.any() else 1.0
    return Residuals(warp, errors, gains, squares, usual + _LEAST_ERROR**2)


def depth_flow(level: Level, warp: Warp, disparity: Array, motions: Array) -> Array:
    """[2, sources, height, width]: the pixels that a point moves as its log-disparity grows by 1."""
    shifts = motions[:, :3, 3].T.astype(np.float32)[..., None, None]
    scale = level.focal[:, None, None, None] * disparity / warp.distance
    return np.asarray(scale * (shifts[:2] - warp.places * shifts[2]))


def step(
    level: Level, net: Array, correction: Array, motions: Array, *, with_depth: bool
) -> tuple[Array, Array]:
    """One iteration from the net's disparity, its `correction` and the `motions`. Gives those two."""
    disparity, count = net * np.exp(correction), len(motions)
    found = residuals(level, disparity, motions)
    flows = np.concatenate(
        [
            _motion_flow(level, found.warp, disparity),
            depth_flow(level, found.warp, disparity, motions)[None],
        ]
    )
    # [7, 3, sources, height, width]: how the errors change with each parameter.
    slopes = found.gains * found.warp.slopes
    jacobian = flows[:, 0, None] * slopes[0] + flows[:, 1, None] * slopes[1]
    weighted = jacobian * (found.weights() / 3)
    by_source = [each.transpose(2, 0, 1, 3, 4).reshape(count, 7, -1) for each in (jacobian, weighted)]
    blocks = (by_source[1][:, :6] @ by_source[0][:, :6].swapaxes(1, 2)).astype(float)
    hessian = np.zeros((count, 6, count, 6))
    hessian[np.arange(count), :, np.arange(count)] = blocks
    hessian = hessian.reshape(6 * count, -1)
    gradient = np.einsum("pcshw,cshw->sp", weighted[:6], found.errors).ravel().astype(float)
    # Holds a motion where the images tell nothing of it.
    units = np.tile([*[float(disparity.mean())] * 3, 1, 1, 1], count) * level.focal.mean()
    hessian += np.diag(_DAMPING * np.diag(hessian) + units**2)
    if with_depth:
        coupling = np.einsum("pcshw,cshw->sphw", jacobian[:6], weighted[6]).reshape(-1, *level.size)
        own = (weighted[6] * jacobian[6]).sum(axis=(0, 1))
        pull = (weighted[6] * found.errors).sum(axis=(0, 1))
        solved = _with_prior(level, correction, own, pull, coupling).reshape(6 * count + 1, -1)
        coupling = coupling.reshape(6 * count, -1)
        hessian -= coupling @ solved[1:].T  # Schur's complement.
        gradient -= coupling @ solved[0]
    change = -np.linalg.solve(hessian, gradient)
    if with_depth:
        deeper = -(solved[0] + change @ solved[1:]).reshape(level.size)
        correction = correction + deeper.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE).astype(np.float32)
    shifts, turns = np.split(change.reshape(count, 6), 2, axis=1)
    motions = motions.copy()
    motions[:, :3, :3] = Rotation.from_rotvec(turns).as_matrix() @ motions[:, :3, :3]
    motions[:, :3, 3] += shifts
    return correction, motions


def _motion_flow(level: Level, warp: Warp, disparity: Array) -> Array:
    """[6, 2, sources, height, width]: in pixels, for a shift along each axis and a turn about it."""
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


def _with_prior(level: Level, correction: Array, own: Array, pull: Array, others: Array) -> Array:
    """Solves the correction's equations for its own gradient, and then for each of `others`.

    `own` and `pull` are the diagonal and the gradient of the photometric error alone.
    """
    hold = np.float32(_NEARNESS) + np.float32(_FARTHER) * (correction < np.median(correction) - 0.1)
    diagonal, pull = own + hold, pull + hold * correction
    links = np.zeros((2, *level.size), np.float32)  # To the pixel below, and to the one beside.
    for axis in (0, 1):
        first, second = ((slice(None),) * axis + (part,) for part in (np.s_[:-1], np.s_[1:]))
        edges = np.abs(np.diff(level.target, axis=axis + 1)).mean(axis=0)
        steps = np.diff(correction, axis=axis)
        link = _SMOOTHNESS * (_EDGE_FLOOR + np.exp(-edges / _EDGE)) / np.hypot(steps, _SMALL_STEP)
        links[axis][first] = link
        diagonal[first] += link
        diagonal[second] += link
        pull[first] -= link * steps
        pull[second] += link * steps
    # The pixels are numbered along the shorter side, which makes the matrix's band narrowest.
    is_wide = level.size[1] > level.size[0]
    order, side = "F" if is_wide else "C", min(level.size)
    band = np.zeros((side + 1, diagonal.size), order="F")
    band[0] = diagonal.ravel(order)
    band[1], band[side] = -links[int(not is_wide)].ravel(order), -links[int(is_wide)].ravel(order)
    sides = np.array([each.ravel(order) for each in (pull, *others)], float).T
    solved = solveh_banded(band, sides, True, True, lower=True, check_finite=False)
    return np.array([each.reshape(level.size, order=order) for each in solved.T])
