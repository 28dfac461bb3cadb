"""One point cloud from the depth maps along a track."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from normscope.families.depth.evaluation.tracks import Track
from normscope.families.depth.windows import Window
from normscope.interface import Array
from normscope.serving.outputs import ply_bytes, points_of

_MOST_POINTS = 3_000_000  # Of all frames together, before they are merged.
_EDGE = 0.1  # Where the log-depth changes by more from pixel to pixel, points hang in mid-air.
_ENOUGH_CORRECTED = 0.25  # The share of a track's points from which the others are left out.
_PATH_COLOUR = (255, 0, 0)
_PATH_POINTS = 8  # From one frame to the next.


class Cloud(NamedTuple):
    """Some of a frame's points, in its camera."""

    points: Array  # [points, 3]
    colours: Array
    corrected: Array  # [points]
    spacing: float  # Between the points of neighbouring pixels, at the median depth.

    @classmethod
    def of(
        cls, depth: Array, image: Array, corrected: Array, intrinsics: Array, frames: int
    ) -> "Cloud":
        """`frames` is the number of those that share the room for points."""
        with np.errstate(all="ignore"):
            (places,) = np.nonzero(np.hypot(*np.gradient(np.log(depth))).ravel() < _EDGE)
        places = np.random.default_rng(0).permutation(places)[: _MOST_POINTS // frames + 1]
        return cls(
            points_of(depth, intrinsics)[places].astype(np.float32),
            image.reshape(-1, 3)[places],
            corrected.ravel()[places],
            float(np.median(depth) / intrinsics[0, 0]),
        )


class Clouds:
    """Those of one request, with its number of `frames`, kept until their tracks are known."""

    def __init__(self, frames: int) -> None:
        self._frames = frames
        self._of: dict[Window, Cloud] = {}

    def add(
        self, window: Window, depth: Array, image: Array, corrected: Array, intrinsics: Array
    ) -> None:
        self._of[window] = Cloud.of(depth, image, corrected, intrinsics, self._frames)

    def fused(self, track: Track) -> bytes | None:
        """Gives up the track's clouds. Without refinement, there are none."""
        if not self._of:
            return None
        clouds = [self._of.pop(window) for window in track.windows]
        first = len(track.windows[0].frames) // 2
        return fused_cloud(clouds, track.poses[first : first + len(clouds)], track.poses)


def fused_cloud(clouds: Sequence[Cloud], poses: Array, path: Array) -> bytes:
    """A PLY file. `poses` place the clouds' cameras, and `path` is drawn as a red line of points.

    Points that fall into one cell of a pixel's size are averaged.
    """
    pairs = zip(clouds, poses.astype(np.float32), strict=True)
    points = np.concatenate([own.points @ pose[:3, :3].T + pose[:3, 3] for own, pose in pairs])
    values = np.hstack([points, np.concatenate([cloud.colours for cloud in clouds])])
    corrected = np.concatenate([cloud.corrected for cloud in clouds])
    if corrected.sum() > _ENOUGH_CORRECTED * len(corrected):
        values = values[corrected]
    cells = np.floor(values[:, :3] / float(np.median([cloud.spacing for cloud in clouds])))
    _, cell, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    means = np.array([np.bincount(cell.ravel(), column) for column in values.T]).T / counts[:, None]
    times = np.linspace(0, len(path) - 1, _PATH_POINTS * (len(path) - 1) + 1)
    line = np.array([np.interp(times, np.arange(len(path)), axis) for axis in path[:, :3, 3].T]).T
    colours = np.vstack([np.rint(means[:, 3:]), [_PATH_COLOUR] * len(line)])
    return ply_bytes(np.vstack([means[:, :3], line]), colours)
