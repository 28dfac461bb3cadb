"""The motion that matches alone imply, whatever the depth."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from normscope.families.depth.refinement.matching import Matches
from normscope.interface import Array

_OUTLIER = 1.5  # In standard deviations. A match with this error costs half as much as a wild one.
_DIRECTIONS = np.array([d for d in product((-1.0, 0, 1), repeat=3) if np.abs(d).sum() in (1, 3)])
_ITERATIONS = 5
# Of each round: how many motions go on, and the power of the weights. 1 gives Cauchy's, which
# converge from afar, and 2 gives Geman and McClure's, which heed outliers less.
_ROUNDS = ((6, 1), (2, 1), (1, 2))


class Fit(NamedTuple):
    """Of several motions. Each match has the disparity that suits it best, but none below 0."""

    disparities: Array  # [motions, matches]
    errors: Array  # [motions, matches, 2], in standard deviations.
    lines: Array  # [motions, matches, 2]: how those change with the disparity.
    turned: Array  # [motions, matches, 3]: the rays in the source's axes.

    @classmethod
    def of(cls, matches: Matches, motions: Array) -> "Fit":
        turned = matches.rays @ motions[:, :3, :3].swapaxes(1, 2)
        gaps = np.einsum("nij,mnj->mni", matches.projections, turned)
        lines = np.moveaxis(matches.projections @ motions[:, :3, 3].T, -1, 0)
        disparities = (-(gaps * lines).sum(-1) / (np.square(lines).sum(-1) + 1e-12)).clip(0)
        return cls(disparities, gaps + disparities[..., None] * lines, lines, turned)

    @property
    def misfits(self) -> Array:
        """[motions, matches]: from 0 for a match that the motion explains, to 1 for an outlier."""
        squares = np.square(self.errors).sum(-1)
        return np.asarray(squares / (squares + _OUTLIER**2))


def misfit(matches: Matches, motion: Array) -> float:
    """Roughly, the number of matches that the motion does not explain."""
    return float(Fit.of(matches, motion[None]).misfits.sum())


def best_motion(matches: Matches, start: Array) -> Array:
    """[4, 4], with a shift of length 1.

    Shifts in all directions are tried, since a turn can pass for a shift sideways.
    """
    motions = np.array([start] * (1 + len(_DIRECTIONS)))
    motions[1:, :3, 3] = _DIRECTIONS
    for kept, power in _ROUNDS:
        for _ in range(_ITERATIONS):
            motions = _improved(matches, motions, power)
        motions = motions[np.argsort(Fit.of(matches, motions).misfits.sum(axis=1))[:kept]]
    return np.asarray(motions[0])


def parallaxes(matches: Matches, motion: Array) -> tuple[Array, Array]:
    """Each match's disparity under this motion, and how many deviations one unit of that is."""
    found = Fit.of(matches, motion[None])
    return found.disparities[0], np.linalg.norm(found.lines[0], axis=-1) * (1 - found.misfits[0])


def _improved(matches: Matches, motions: Array, power: int) -> Array:
    """One Gauss-Newton step for shifts of length 1, in which the disparities follow the motion."""
    motions, count = motions.copy(), len(motions)
    motions[:, :3, 3] /= np.linalg.norm(motions[:, :3, 3], axis=1, keepdims=True) + 1e-12
    found = Fit.of(matches, motions)
    by_shift = found.disparities[..., None, None] * matches.projections
    by_turn = np.cross(found.turned[:, :, None], matches.projections)
    jacobian = np.concatenate([by_shift, by_turn], axis=-1)  # [motions, matches, 2, 6]
    # A disparity that is free to change takes up the part along its line.
    along = found.lines / (np.linalg.norm(found.lines, axis=-1, keepdims=True) + 1e-12)
    along = (along * (found.disparities > 0)[..., None])[..., None]
    jacobian -= along * (along * jacobian).sum(-2, keepdims=True)
    weights = (1 - found.misfits)[..., None, None] ** power
    weighted = (jacobian * weights).reshape(count, -1, 6).swapaxes(1, 2)
    hessian = weighted @ jacobian.reshape(count, -1, 6) + np.eye(6)
    change = -np.linalg.solve(hessian, weighted @ found.errors.reshape(count, -1, 1))[..., 0]
    return moved(motions, change[:, :3].clip(-0.5, 0.5), change[:, 3:])


def moved(motions: Array, shifts: Array, turns: Array) -> Array:
    """`turns` are rotation vectors. Both are in the source's axes."""
    result = motions.copy()
    result[:, :3, :3] = Rotation.from_rotvec(turns).as_matrix() @ motions[:, :3, :3]
    result[:, :3, 3] += shifts
    return result
