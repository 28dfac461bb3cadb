"""Scoring a split of snippets or pairs. `baseline/<metric>` is what a trivial answer scores."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from normscope.families.depth.evaluation import eigen
from normscope.families.depth.evaluation.tracks import SNIPPET, Track, pose_metrics, tracks_of
from normscope.families.depth.geometry.trajectories import kitti_text, mean_step, tum_text
from normscope.families.depth.geometry.warp import motion_matrix, project, sample
from normscope.families.depth.snippets import target_and_sources
from normscope.families.depth.windows import Window
from normscope.interface import Array, Arrays, Columns, ColumnScorer

log = logging.getLogger(__name__)

MARGIN = 0.05  # Of each side of a rendered view. It often shows what the input cannot.


class Synthesis(NamedTuple):
    """What the model makes of the sources, in grey levels."""

    target: Array
    warped: Array  # [sources, batch, height, width, 3]
    errors: Array  # [batch, height, width]: at each pixel, that of the best source.
    unwarped_errors: Array


def synthesize(batch: Arrays, outputs: Arrays) -> Synthesis:
    motions = np.asarray(motion_matrix(tf.constant(outputs["pose"])))
    return synthesis_of(batch["frames"], batch["intrinsics"], outputs["disparity_0"], motions)


def synthesis_of(frames: Array, intrinsics: Array, disparities: Array, motions: Array) -> Synthesis:
    """`disparities` are [batch, height, width, 1], and `motions` are [batch, sources, 4, 4]."""
    target, sources = target_and_sources(frames.astype(np.float32))
    depth, moves, camera = (tf.cast(a, tf.float32) for a in (1 / disparities, motions, intrinsics))
    warped = [
        sample(source, project(depth, moves[:, index], camera), "edge")
        for index, source in enumerate(sources)
    ]
    ours, plain = (np.abs(np.array(i) - target.numpy()).mean(-1).min(0) for i in (warped, sources))
    return Synthesis(target.numpy(), np.array(warped), ours, plain)


def motions_in(outputs: Arrays) -> Array:
    """[batch, sources, 4, 4]"""
    return np.asarray(motion_matrix(tf.constant(outputs["pose"], tf.float64)))


def trajectory_files(track: Track, poses: Array, suffix: str) -> dict[str, str]:
    label = f"{track.windows[0].clip.name}_from_{track.frames[0].path.stem}"
    name = "trajectories/" + re.sub(r"[^\w-]+", "_", label) + suffix
    times = np.array([frame.time for frame in track.frames])
    return {f"{name}.tum.txt": tum_text(times, poses), f"{name}.kitti.txt": kitti_text(poses)}


def pair_errors(batch: Arrays, outputs: Arrays) -> tuple[Array, Array]:
    """Grey levels per example: of the rendered other views, and of the inputs taken for them."""
    count, views, height, width, _ = batch["frames"].shape
    halved = batch["frames"].reshape(count, views, height // 2, 2, width // 2, 2, 3).mean((3, 5))
    rows, columns = (slice(round(MARGIN * n), n - round(MARGIN * n)) for n in halved.shape[2:4])
    ours, copied = (
        np.abs(images - halved[:, ::-1])[:, :, rows, columns].mean(axis=(1, 2, 3, 4))
        for images in (255 * outputs["rendered"], halved)
    )
    return ours, copied


class _Means(ColumnScorer):
    def __init__(self, windows: Sequence[Window], protocol: eigen.Protocol) -> None:
        self._windows, self._protocol = windows, protocol
        self._indices: list[int] = []
        # By metric, and then by the index of each window that has it.
        self.values: dict[str, dict[int, float]] = defaultdict(dict)

    def add(self, name: str, indices: Array, ours: Array, baseline: Array | None = None) -> None:
        self.values[name].update(zip(indices.tolist(), ours.tolist(), strict=True))
        if baseline is not None:
            self.add(f"baseline/{name}", indices, baseline)

    def add_depth(self, index: int, disparity: Array, prefix: str = "") -> None:
        """Where the window's target has a true depth. Scores with a `prefix` get no baseline."""
        window = self._windows[index]
        if window.target.depth_path and window.clip.read_depth:
            truth = window.clip.read_depth(window.target.depth_path)
            if window.clip.undistortion:
                truth = window.clip.undistortion.of_depth(truth)
            ours = eigen.score(truth, 1 / disparity, self._protocol)
            constant = eigen.score(truth, np.ones((1, 1)), self._protocol)
            if ours is not None and constant is not None:
                for name, own, other in zip(eigen.NAMES, ours, constant, strict=True):
                    baseline = None if prefix else other[None]
                    self.add(prefix + name, np.array([index]), own[None], baseline)

    def metrics(self) -> dict[str, float]:
        return {name: float(np.mean([*own.values()])) for name, own in self.values.items() if own}

    def example_columns(self) -> Columns:
        """The scores of poses are those of whole trajectories, and so have no column."""
        scores = {
            name: [np.float32(own[index]) if index in own else None for index in self._indices]
            for name, own in self.values.items()
            if own
        }
        return {**scores, "group": [self._windows[index].clip.name for index in self._indices]}


class PairScorer(_Means):
    """It also scores the depth of those `windows` that have a true one."""

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        self._indices += indices.tolist()
        self.add("synthesis_error", indices, *pair_errors(batch, outputs))
        nearest = outputs["disparities"][:, 1, ..., 0].max(axis=1)  # The second view is the target.
        for index, disparity in zip(indices, nearest, strict=True):
            self.add_depth(index, disparity)

    def files(self) -> dict[str, str]:
        text = (
            "synthesis_error: mean absolute grey levels between each rendered view and the true "
            f"one, at half size, less a {MARGIN:.0%} margin. Baseline: the input.\n"
        )
        if self.values["abs_rel"]:
            text += f"Depth: the nearest layer, {self._protocol}. Baseline: constant depth.\n"
        return {"protocol.txt": text}


class SnippetScorer(_Means):
    """The mean motion is that of the `usual` windows, or if they have no poses, of its own."""

    def __init__(
        self,
        windows: Sequence[Window],
        usual: Sequence[Window],
        protocol: eigen.Protocol,
        split: str,
    ) -> None:
        super().__init__(windows, protocol)
        self._usual, self._split = usual, split
        self._motions: dict[Window, Array] = {}

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        windows, disparities = [self._windows[i] for i in indices], outputs["disparity_0"][..., 0]
        counted, seen = [w.is_whole and w.is_unseen for w in windows], synthesize(batch, outputs)
        errors = (e.mean(axis=(1, 2))[counted] for e in (seen.errors, seen.unwarped_errors))
        self._indices += indices.tolist()
        self.add("photometric_error", indices[counted], *errors)
        means = disparities.mean(axis=(1, 2))
        self.add("disparity_mean", indices, means)
        self.add("disparity_spread", indices, disparities.std(axis=(1, 2)) / means)
        for index, disparity, motion in zip(indices, disparities, motions_in(outputs), strict=True):
            window = self._windows[index]
            if window.is_whole and np.isfinite(motion).all():
                self._motions[window] = motion
            self.add_depth(index, disparity)

    def metrics(self) -> dict[str, float]:
        tracks = self._tracks
        poses = pose_metrics(tracks)
        if not poses:
            return super().metrics()
        posed = [w for w in self._usual if w.is_posed] or [w for w in self._windows if w.is_posed]
        step = mean_step(np.linalg.inv([window.motion() for window in posed]))
        baseline = pose_metrics([track.moving_by(step) for track in tracks])
        return super().metrics() | poses | {f"baseline/{k}": v for k, v in baseline.items()}

    def files(self) -> dict[str, str]:
        tracks = [track for track in self._tracks if len(track.windows) > 1]
        files = {"protocol.txt": self._described(tracks)}
        if self._split == "test":
            log.info("%s", files["protocol.txt"].rstrip())
        for track in tracks:
            files |= trajectory_files(track, track.poses, "")
            if track.truth is not None:
                files |= trajectory_files(track, track.truth, ".truth")
        return files

    def track_of(self, window: Window) -> Track | None:
        return next((track for track in self._tracks if window in track.windows), None)

    @cached_property
    def _tracks(self) -> list[Track]:
        """Asked for only after the last update."""
        return tracks_of(self._motions)

    def _described(self, tracks: Sequence[Track]) -> str:
        lines = []
        count = len(self.values["photometric_error"])
        if count:
            lines.append(
                f"Photometric error: grey levels to the best warped source, in {count} snippets. "
                "Baseline: not warped."
            )
        count = len(self.values["abs_rel"])
        if count:
            lines.append(f"Depth: {count} images, {self._protocol}. Baseline: constant depth.")
        if not all(window.is_unseen for window in self._windows):
            lines.append("The frames whose depth is scored were trained on, without their depth.")
        posed = [track for track in tracks if track.truth is not None]
        if posed:
            made = "as predicted" if posed[0].snippets else "chained from single steps"
            lines.append(
                f"Pose: {SNIPPET}-frame snippets ({made}), each scaled; trajectories "
                f"({len(posed)}) after similarity alignment. Baseline: the mean motion."
            )
        return "".join(f"{line}\n" for line in lines)
