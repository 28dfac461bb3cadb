"""Targets that follow from camera poses. Leading axes are free throughout.

A camera looks along its -z, the world has z up, and angles (a, b, g) mean Rz(g) Ry(b) Rx(a).
"""

from typing import NamedTuple

import numpy as np

from normscope.interface import Array


class Scale(NamedTuple):
    """Standardises a target as (value - mean) / std."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def applied(self, values: Array) -> Array:
        mean, std = self._repeated_over(values)
        return (values - mean) / std

    def undone(self, values: Array) -> Array:
        mean, std = self._repeated_over(values)
        return values * std + mean

    def _repeated_over(self, values: Array) -> list[Array]:
        """One pose's scale serves all three of a triplet."""
        return [np.resize(part, values.shape[-1]).astype(values.dtype) for part in self]


# The original's constants. Its first two deviations for fixated poses exceed pi, so those two
# angles count for little.
FIXATED_POSE_SCALE = Scale(
    (-0.267375523, -0.011914704, 0.0114497274, 0.0011090341, 0.0210509948, -4.02013549),
    (10.12015407, 8.1103528, 1.09171896, 1.21579016, 0.26040945, 10.05966329),
)
FREE_POSE_SCALE = Scale(
    (-0.00953197445, -0.00105196691, -0.0107545642, 0.0208785638, -0.0927858049, -2.58052205),
    (1.02316223, 0.66477511, 1.03806996, 5.75692889, 1.37604962, 7.43157247),
)
LAYOUT_SCALE = Scale(
    (
        *(0.00607274332, 0.0102723656, -3.13590977),
        *(1.56038023, 0.0000562282184, -1.56693528),
        *(5.62287588, 4.08280026, 2.77139416),
    ),
    (
        *(0.866945253, 0.687915295, 2.08051363),
        *(0.196274205, 0.0146806028, 0.418382736),
        *(3.99177801, 2.70349528, 1.22691859),
    ),
)


class Cameras(NamedTuple):
    positions: Array  # [..., 3], in metres.
    rotations: Array  # [..., 3, 3], camera to world.
    bounds: Array  # [..., 3, 2]: the room's `bounding_box_ranges`, and NaN where a view has none.

    def take(self, index: Array | tuple[slice, int]) -> "Cameras":
        return Cameras(*(array[index] for array in self))


def rotation(angles: Array) -> Array:
    (ca, cb, cg), (sa, sb, sg) = (np.moveaxis(f(angles), -1, 0) for f in (np.cos, np.sin))
    entries = [
        *(cg * cb, cg * sb * sa - sg * ca, cg * sb * ca + sg * sa),
        *(sg * cb, sg * sb * sa + cg * ca, sg * sb * ca - cg * sa),
        *(-sb, cb * sa, cb * ca),
    ]
    return np.stack(entries, axis=-1).reshape(*angles.shape[:-1], 3, 3)


def angles_of(r: Array) -> Array:
    a = np.arctan2(r[..., 2, 1], r[..., 2, 2])
    b = np.arctan2(-r[..., 2, 0], np.hypot(r[..., 0, 0], r[..., 1, 0]))
    return np.stack([a, b, np.arctan2(r[..., 1, 0], r[..., 0, 0])], axis=-1)


def degrees_of_turn(first: Array, second: Array) -> Array:
    """Between two rotations, each given by its angles."""
    cosine = ((rotation(first) * rotation(second)).sum(axis=(-2, -1)) - 1) / 2
    return np.degrees(np.arccos(cosine.clip(-1, 1)))


def degrees_between(first: Array, second: Array) -> Array:
    """Between vectors of any length. A zero vector is at 90 degrees to everything."""
    lengths = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    cosine = (first * second).sum(axis=-1) / np.maximum(lengths, 1e-12)
    return np.degrees(np.arccos(cosine.clip(-1, 1)))


def relative_poses(views: Cameras) -> Array:
    """For views [batch, 2], the first one's angles and position in the second one's frame.

    For three views, those of the pairs (1, 2), (1, 3) and (2, 3), joined.
    """
    poses = []
    for pair in zip(*np.triu_indices(views.positions.shape[1], 1), strict=True):
        first, second = (views.take((slice(None), int(view))) for view in pair)
        poses.append(angles_of(second.rotations.mT @ first.rotations))
        poses.append(_in_frame(second.rotations, first.positions - second.positions))
    return np.concatenate(poses, axis=-1)


_QUARTER_TURNS = rotation(np.array([[0, 0, k * np.pi / 2] for k in range(4)]))
_TO_BOX_AXES = _QUARTER_TURNS[3]  # (x, y, z) to (y, -x, z).


def vanishing_points(views: Cameras) -> Array:
    """For views [batch, 1], the room's three axes in the camera's frame.

    The two level ones are those that lie ahead of the camera.
    """
    turned = _TO_BOX_AXES @ views.rotations[:, 0]
    cosines = np.einsum("bi,kij->bkj", -turned[..., 2], _QUARTER_TURNS[..., :2])
    quarter = np.arccos(cosines.clip(-1, 1)).sum(axis=-1).argmin(axis=-1)
    return (_QUARTER_TURNS[quarter].mT @ turned).reshape(-1, 9)


def room_layouts(views: Cameras) -> Array:
    """For views [batch, 1]: the room's centre in the camera's frame, the camera's angles to the
    wall that it faces most, and the room's extents, the one towards that wall first.
    """
    positions, rotations, bounds = views.take((slice(None), 0))
    turned = _TO_BOX_AXES @ rotations
    quarter = (-turned[..., 2] @ _QUARTER_TURNS[..., 0].T).argmax(axis=-1)
    centre = bounds.mean(axis=-1) * [1, -1, 1] - positions @ _TO_BOX_AXES.T
    extents = bounds[..., 1] - bounds[..., 0]
    extents = np.where(quarter[:, None] % 2, extents[:, [1, 0, 2]], extents)
    facing = angles_of(_QUARTER_TURNS[quarter].mT @ turned)
    return np.concatenate([_in_frame(turned, centre), facing, extents], axis=-1)


def _in_frame(rotations: Array, vectors: Array) -> Array:
    return np.einsum("...ij,...i->...j", rotations, vectors)
