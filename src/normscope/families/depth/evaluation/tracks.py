"""Joining the motions of consecutive snippets into trajectories, and scoring those.

Poses are camera-to-world matrices [frames, 4, 4], and the scale of estimated ones is unknown.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from normscope.families.depth.clips import Frame
from normscope.families.depth.geometry.trajectories import aligned, chained, of_snippet, steps_of
from normscope.families.depth.windows import Window
from normscope.interface import Array

SNIPPET = 5  # Frames in the published snippet ATE.
_LENGTHS, _EVERY = range(100, 900, 100), 10  # Metres, and frames between segments' starts.


@dataclass(frozen=True)
class Track:
    windows: Sequence[Window]
    frames: Sequence[Frame]
    poses: Array
    snippets: Sequence[Array]  # For models that see five frames at once, their own poses.

    @property
    def truth(self) -> Array | None:
        known = all(frame.pose is not None for frame in self.frames)
        return np.array([frame.pose for frame in self.frames]) if known else None

    def moving_by(self, step: Array) -> "Track":
        return replace(self, poses=chained(np.array([step] * (len(self.frames) - 1))), snippets=[])


def tracks_of(motions: Mapping[Window, Array]) -> list[Track]:
    """`motions` are those from each target to its sources, in the split's order.

    A track ends at a gap, and where the true poses begin or end.
    """

    def run_of(item: tuple[int, Window]) -> tuple[int, int, bool]:
        position, window = item
        step = window.frames[1].number - window.frames[0].number
        return id(window.clip), window.target.number - step * position, window.is_posed

    tracks = []
    for _, members in groupby(enumerate(motions), run_of):
        windows = [window for _, window in members]
        snippets = [of_snippet(motions[window]) for window in windows]
        middle, steps = len(snippets[0]) // 2, [steps_of(snippet) for snippet in snippets]
        joined = [*steps[0][:middle], *(own[middle] for own in steps), *steps[-1][middle + 1 :]]
        frames = [*windows[0].frames[:-1], *(window.frames[-1] for window in windows)]
        own = snippets if len(snippets[0]) == SNIPPET else []
        tracks.append(Track(windows, frames, chained(np.array(joined)), own))
    return tracks


def pose_metrics(tracks: Sequence[Track]) -> dict[str, float]:
    found: dict[str, list[float]] = defaultdict(list)
    for track in tracks:
        truth = track.truth
        if truth is None or len(truth) < SNIPPET:
            continue
        for start in range(len(truth) - SNIPPET + 1):
            span = slice(start, start + SNIPPET)
            ours = track.snippets[start] if track.snippets else track.poses[span]
            both = (np.linalg.solve(p[0], p)[:, :3, 3] for p in (ours, truth[span]))
            found["snippet_ate"].append(snippet_ate(*both))
        turns = degrees_of(np.linalg.solve(steps_of(track.poses), steps_of(truth)))
        found["step_rotation_degrees"] += turns.tolist()
        found["trajectory_ate"].append(trajectory_ate(track.poses, truth))
        for percent, degrees in drifts(track.poses, truth, track.frames[0].number):
            found["drift_percent"].append(percent)
            found["drift_degrees_per_100m"].append(degrees)
    metrics = {name: float(np.mean(values)) for name, values in found.items()}
    return metrics | ({"snippet_ate_std": float(np.std(found["snippet_ate"]))} if metrics else {})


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
                drift = np.array([np.linalg.norm(error[:3, 3]), degrees_of(error)])
                rows.append(drift * 100 / length)
    return np.array(rows).reshape(-1, 2)


def degrees_of(poses: Array) -> Array:
    cosine = (np.trace(poses[..., :3, :3], axis1=-2, axis2=-1) - 1) / 2
    return np.degrees(np.arccos(np.clip(cosine, -1, 1)))
