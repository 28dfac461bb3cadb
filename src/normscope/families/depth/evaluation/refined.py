"""Scoring the refined depths and motions, beside the nets' own."""

import logging
from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from normscope.families.depth.evaluation import eigen
from normscope.families.depth.evaluation.scorers import (
    SnippetScorer,
    motions_in,
    synthesis_of,
    trajectory_files,
)
from normscope.families.depth.evaluation.tracks import Track, pose_metrics, tracks_of
from normscope.families.depth.pictures import RefinedView
from normscope.families.depth.refinement.clip import ClipRefiner, Snippet
from normscope.families.depth.refinement.snippet import Refined
from normscope.families.depth.windows import Window
from normscope.interface import Array, Arrays, Columns

log = logging.getLogger(__name__)

_PREFIX = "refined/"


class RefiningScorer(SnippetScorer):
    """A snippet's result waits for the next snippet, so the last come only with the scores."""

    def __init__(
        self,
        windows: Sequence[Window],
        usual: Sequence[Window],
        protocol: eigen.Protocol,
        split: str,
    ) -> None:
        super().__init__(windows, usual, protocol, split)
        self._refiner = ClipRefiner()
        self._waiting: deque[tuple[int, Snippet]] = deque()  # With its index in the split.
        self._refined_motions: dict[Window, Array] = {}
        self._views: dict[Window, RefinedView] = {}
        log.info("Refining the depths and poses. data.refine=false skips that.")

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        super().update(indices, batch, outputs)
        disparities = outputs["disparity_0"][..., 0]
        each = zip(
            batch["frames"], batch["intrinsics"], disparities, motions_in(outputs), strict=True
        )
        for index, arrays in zip(indices, each, strict=True):
            window = self._windows[index]
            snippet = Snippet(window.clip, window, *arrays)
            self._waiting.append((index, snippet))
            self._score(self._refiner.add(snippet))

    def metrics(self) -> dict[str, float]:
        self._score(self._refiner.finish())
        poses = pose_metrics(self._refined_tracks)
        return super().metrics() | {_PREFIX + name: value for name, value in poses.items()}

    def example_columns(self) -> Columns:
        self._score(self._refiner.finish())
        return super().example_columns()

    def files(self) -> dict[str, str]:
        self._score(self._refiner.finish())
        files = super().files()
        for track in (track for track in self._refined_tracks if len(track.windows) > 1):
            files |= trajectory_files(track, track.poses, ".refined")
        return files

    def view_of(self, window: Window) -> RefinedView | None:
        view = self._views.get(window)
        tracks = (track for track in self._refined_tracks if window in track.windows)
        return view._replace(track=next(tracks, None)) if view else None

    @cached_property
    def _refined_tracks(self) -> list[Track]:
        return tracks_of(self._refined_motions)

    def _described(self, tracks: Sequence[Track]) -> str:
        return super()._described(tracks) + (
            "Refined: the same scores after aligning each frame with its neighbours. They use "
            "several frames, and so do not compare with those of a single image.\n"
        )

    def _score(self, results: Sequence[Refined]) -> None:
        for found in results:
            index, snippet = self._waiting.popleft()
            window, indices = self._windows[index], np.array([index])
            if index in self.values["photometric_error"]:
                arrays = (snippet.frames, snippet.intrinsics, found.disparity[..., None])
                seen = synthesis_of(*(array[None] for array in (*arrays, found.motions)))
                self.add(f"{_PREFIX}photometric_error", indices, seen.errors.mean(axis=(1, 2)))
            if window in self._motions:
                self._refined_motions[window] = found.motions
            # The clip's scale would change nothing but the rounding of an uncorrected score.
            self.add_depth(index, (found if found.corrected.any() else snippet).disparity, _PREFIX)
            self.add(f"{_PREFIX}corrected_share", indices, found.corrected.mean()[None])
            self._views[window] = RefinedView.of(found.disparity, found.corrected)
