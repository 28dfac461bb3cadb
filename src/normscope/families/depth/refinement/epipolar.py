"""The motion that matches alone imply, whatever the depth. Its shift has length 1."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from normscope.families.depth.refinement.matching import Matches
from normscope.interface import Array

_OUTLIER = 1.5
_KEPT = 6
_ITERATIONS, _MORE_ITERATIONS = 4, 10
_SHIFTS = np.array([each for each in product((-1.0, 0, 1), repeat=3) if np.abs(each).sum() in (1, 3)])


class Fit(NamedTuple):
    """Of several motions."""

    costs: Array  # [motions]
    disparities: Array  # [motions, matches]: each the best for its match, and not below 0.
    errors: Array  # [motions, matches, 2], in standard deviations.
    lines: Array  # [motions, matches, 2]: how those change with the disparity.
    turned: Array  # [motions, matches, 3]


def fit(matches: Matches, rotations: Array, shifts: Array) -> Fit:
    turned = matches.rays @ rotations.swapaxes(1, 2)
    projection = _projection(matches)
    gaps = np.einsum("nij,mnj->mni", projection, turned)
    lines = np.moveaxis(projection @ shifts.T, -1, 0)
    disparities = (-(gaps * lines).sum(-1) / (np.square(lines).sum(-1) + 1e-12)).clip(0)
    errors = gaps + disparities[..., None] * lines
    squares = np.square(errors).sum(-1)
    return Fit((squares / (squares + _OUTLIER**2)).mean(-1), disparities, errors, lines, turned)


def best_motion(matches: Matches, start: Array) -> Array:
    """[4, 4]. Shifts in all directions are tried, since a turn can pass for a shift sideways."""
    shifts = np.array([start[:3, 3] + 1e-9, *_SHIFTS])
    rotations = np.array([start[:3, :3]] * len(shifts))
    for kept, iterations, power in ((_KEPT, 5, 1), (2, 5, 1), (1, 5, 2)):
        for _ in range(iterations):
            rotations, shifts = _improved(matches, rotations, shifts, power)
        best = np.argsort(fit(matches, rotations, shifts).costs)[:kept]
        rotations, shifts = rotations[best], shifts[best]
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = rotations[0], shifts[0]
    return motion


def _projection(matches: Matches) -> Array:
    """[matches, 2, 3]: from a point in the source's camera to its distance from the match's ray."""
    return np.concatenate([matches.whitening, -matches.whitening @ matches.places[..., None]], -1)


def _improved(matches: Matches, rotations: Array, shifts: Array, power: int) -> tuple[Array, Array]:
    """One Gauss-Newton step with Cauchy's weights, in which the disparities follow the motion."""
    shifts = shifts / np.linalg.norm(shifts, axis=1, keepdims=True)
    found, projection = fit(matches, rotations, shifts), _projection(matches)
    by_turn = np.cross(found.turned[:, :, None], projection)
    jacobian = np.concatenate([by_turn, found.disparities[..., None, None] * projection], -1)
    along = found.lines / (np.linalg.norm(found.lines, axis=-1, keepdims=True) + 1e-12)
    along = (along * (found.disparities > 0)[..., None])[..., None]
    jacobian -= along * (along * jacobian).sum(-2, keepdims=True)
    weights = (1 + np.square(found.errors).sum(-1) / _OUTLIER**2) ** -power
    weighted = (jacobian * weights[..., None, None]).reshape(len(shifts), -1, 6).swapaxes(1, 2)
    hessian = weighted @ jacobian.reshape(len(shifts), -1, 6) + np.eye(6)
    change = -np.linalg.solve(hessian, weighted @ found.errors.reshape(len(shifts), -1, 1))[..., 0]
    shifts = shifts + change[:, 3:].clip(-0.5, 0.5)
    turns = Rotation.from_rotvec(change[:, :3]).as_matrix()
    return turns @ rotations, shifts / np.linalg.norm(shifts, axis=1, keepdims=True)
