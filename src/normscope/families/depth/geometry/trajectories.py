"""Trajectories as camera-to-world matrices [frames, 4, 4], and their two text formats."""

from itertools import accumulate

import numpy as np
from scipy.spatial.transform import Rotation

from normscope.interface import Array


def matrices(rotations: Array, positions: Array) -> Array:
    poses = np.zeros((len(positions), 4, 4))
    poses[:, :3, :3], poses[:, :3, 3], poses[:, 3, 3] = rotations, positions, 1
    return poses


def steps_of(poses: Array) -> Array:
    """Each camera's pose in the frame of the one before it."""
    return np.linalg.inv(poses[:-1]) @ poses[1:]


def chained(steps: Array) -> Array:
    """Undoes `steps_of`, from the origin."""
    return np.array(list(accumulate(steps, np.matmul, initial=np.eye(4))))


def mean_step(steps: Array) -> Array:
    turn = Rotation.from_matrix(steps[:, :3, :3]).mean().as_matrix()
    return matrices(turn, steps[None, :, :3, 3].mean(axis=1))[0]


def of_snippet(motions: Array) -> Array:
    """In the first frame's coordinates, from the motions to all frames but the middle one."""
    complete = np.insert(motions, len(motions) // 2, np.eye(4), axis=0)
    return complete[0] @ np.linalg.inv(complete)


def aligned(poses: Array, truth: Array) -> Array:
    """By Umeyama's least-squares fit of the positions: scaled, and then moved rigidly."""
    points, onto = poses[:, :3, 3], truth[:, :3, 3]
    ours, theirs = points - points.mean(axis=0), onto - onto.mean(axis=0)
    left, singular, right = np.linalg.svd(theirs.T @ ours)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    spread = np.square(ours).sum()
    scale, turn = float(singular @ signs / spread) if spread else 0.0, left * signs @ right
    rigid = matrices(turn, (onto.mean(axis=0) - scale * turn @ points.mean(axis=0))[None])[0]
    return rigid @ matrices(poses[:, :3, :3], scale * points)


def from_tum_rows(rows: Array) -> Array:
    """Rows are time, position, and a quaternion with its scalar last."""
    return matrices(Rotation.from_quat(rows[:, 4:]).as_matrix(), rows[:, 1:4])


def tum_rows(times: Array, poses: Array) -> Array:
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True)
    return np.column_stack([times, poses[:, :3, 3], quaternions])


def tum_text(times: Array, poses: Array) -> str:
    rows = ((f"{row[0]:.6f}", *(f"{v:.9f}" for v in row[1:])) for row in tum_rows(times, poses))
    return "".join(" ".join(row) + "\n" for row in rows)


def kitti_text(poses: Array) -> str:
    return "".join(" ".join(f"{v:.9e}" for v in pose[:3].flat) + "\n" for pose in poses)


def associate(first: Array, second: Array, tolerance: float) -> list[tuple[int, int]]:
    """Pairs the positions of two streams' times, the closest first, each time at most once."""
    order = np.argsort(second)
    starts, ends = (np.searchsorted(second[order], first + s * 2 * tolerance) for s in (-1, 1))
    near = sorted(
        (abs(first[a] - second[b]), first[a], second[b], a, int(b))
        for a in range(len(first))
        for b in order[starts[a] : ends[a]]
    )
    matched: dict[int, int] = {}
    taken = set()
    for gap, _, _, a, b in near:
        if gap < tolerance and a not in matched and b not in taken:
            matched[a] = b
            taken.add(b)
    return sorted(matched.items(), key=lambda pair: first[pair[0]])
