"""Errors of estimated camera-to-world poses [frames, 4, 4], whose scale is unknown."""

import numpy as np

from normscope.families.depth.geometry.trajectories import aligned
from normscope.interface import Array

_LENGTHS, _EVERY = range(100, 900, 100), 10  # Metres, and frames between segments' starts.


def snippet_ate(ours: Array, truth: Array) -> float:
    """SfMLearner's, for positions in the first frame's axes: the RMSE over √frames."""
    ours = ours + (truth[0] - ours[0])
    size = np.square(ours).sum()
    scale = (truth * ours).sum() / size if size else 0
    return float(np.linalg.norm(scale * ours - truth) / len(ours))


def trajectory_ate(ours: Array, truth: Array) -> float:
    """The root mean square distance, after the best similarity alignment."""
    gaps = aligned(ours, truth)[:, :3, 3] - truth[:, :3, 3]
    return float(np.sqrt(np.square(gaps).sum(axis=-1).mean()))


def drifts(ours: Array, truth: Array, first_number: int = 0) -> Array:
    """KITTI's segments of 100 to 800 m, aligned, as rows of (percent, degrees per 100 m)."""
    ours, positions = aligned(ours, truth), truth[:, :3, 3]
    travelled = np.cumsum([0, *np.linalg.norm(np.diff(positions, axis=0), axis=-1)])
    rows = []
    for start in range(-first_number % _EVERY, len(truth), _EVERY):
        for length in _LENGTHS:
            end = np.searchsorted(travelled, travelled[start] + length, "right")
            if end < len(truth):
                estimated, true = (np.linalg.solve(p[start], p[end]) for p in (ours, truth))
                error = np.linalg.solve(estimated, true)
                rows.append(
                    np.array([np.linalg.norm(error[:3, 3]), degrees_of(error)]) * 100 / length
                )
    return np.array(rows).reshape(-1, 2)


def degrees_of(poses: Array) -> Array:
    cosine = (np.trace(poses[..., :3, :3], axis1=-2, axis2=-1) - 1) / 2
    return np.degrees(np.arccos(np.clip(cosine, -1, 1)))
