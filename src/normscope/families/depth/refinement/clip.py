"""Refining snippet after snippet, with the help of their neighbours and at one scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from normscope.blas import one_blas_thread
from normscope.families.depth.refinement.snippet import Refined, refine
from normscope.families.depth.windows import Window
from normscope.interface import Array
from normscope.serving.outputs import points_of

# The share by which the scale returns to the net's at each step. Without it, the errors of the
# steps would add up without bound in a long clip.
_RETURN = 0.02
_SURE_PARALLAX = 1.0  # In pixels. A step with this much gives half of the ratio of two scales.
_LARGEST_RATIO = 2.0
_AGREEMENT = 0.15  # Of the logarithms. Beyond it, one of the steps has followed an object.


class Snippet(NamedTuple):
    """What the nets took and gave. Without a whole `window`, there is nothing to refine."""

    clip: object  # Snippets of one clip have the same object here.
    window: Window | None
    frames: Array
    intrinsics: Array
    disparity: Array  # [height, width]
    motions: Array  # [sources, 4, 4]

    @property
    def is_on_track(self) -> bool:
        """Whether its motions join up with others, as those of every `frame_step`-th frame do."""
        return bool(self.window and self.window.is_whole and self.window.is_on_track)

    def follows(self, other: "Snippet | None") -> bool:
        if not (other and self.window and other.window and self.clip is other.clip):
            return False
        return self.window.frames[0].number == other.window.frames[1].number


class ClipRefiner:
    """Takes snippets in time order. Each result comes once the next snippet of its track is in."""

    def __init__(self) -> None:
        self._waiting: list[Snippet] = []
        self._last: tuple[Snippet, Refined] | None = None  # Of a track, and in the net's unit.
        self._scale = 1.0  # Of that snippet: the clip's lengths over its own.

    def add(self, snippet: Snippet) -> list[Refined]:
        """The results of the earlier snippets that are now ready, in their order."""
        is_waiting = self._waiting and self._waiting[0].is_on_track
        if is_waiting and self._waiting[0].clip is snippet.clip and not snippet.is_on_track:
            ready = []
        else:
            ready = list(self._refined(following=snippet if snippet.is_on_track else None))
        self._waiting.append(snippet)
        return ready

    def finish(self) -> list[Refined]:
        return list(self._refined(following=None))

    def _refined(self, following: Snippet | None) -> Iterator[Refined]:
        waiting, self._waiting = self._waiting, []
        for snippet in waiting:
            if self._last and self._last[0].clip is not snippet.clip:
                self._last, self._scale = None, 1.0
            if snippet.is_on_track:
                found = self._on_track(snippet, following)
            elif snippet.window and snippet.window.is_whole:
                found = _refine(snippet, {})
            else:
                found = Refined.unchanged(snippet.disparity, snippet.motions)
            motions = found.motions.copy()
            motions[:, :3, 3] *= self._scale
            yield found._replace(disparity=found.disparity / self._scale, motions=motions)

    def _on_track(self, snippet: Snippet, following: Snippet | None) -> Refined:
        last = self._last if self._last and snippet.follows(self._last[0]) else None
        beyond = {}
        if len(snippet.frames) == 3 and last:
            beyond[0] = last[0].frames[0]
        if len(snippet.frames) == 3 and following and following.follows(snippet):
            beyond[1] = following.frames[-1]
        found = _refine(snippet, beyond)
        if last:
            self._scale = (self._scale * _ratio(last[1], found, snippet.intrinsics)) ** (
                1 - _RETURN
            )
        self._last = snippet, found
        return found


def _refine(snippet: Snippet, beyond: dict[int, Array]) -> Refined:
    with one_blas_thread():
        return refine(*snippet[2:], beyond)


def _ratio(earlier: Refined, later: Refined, intrinsics: Array) -> float:
    """A length in the earlier snippet, over the same in the later one.

    Both have the step between their targets. The less parallax that has, the more it is left to
    the depths at which both see the same points.
    """
    middle = len(earlier.motions) // 2
    forward, back = earlier.motions[middle], later.motions[middle - 1]
    parallax = min(earlier.parallax[middle], later.parallax[middle - 1])
    if not parallax:
        return 1.0
    points = forward[:3, :3] @ points_of(1 / earlier.disparity, intrinsics).T + forward[:3, 3:]
    places = np.rint((intrinsics @ points)[1::-1] / np.maximum(points[2], 1e-9))
    is_seen = ((places.T >= 0) & (later.disparity.shape > places.T)).all(axis=1) & (points[2] > 0)
    ratios = points[2, is_seen] * later.disparity[tuple(places[:, is_seen].astype(int))]
    by_depth = np.median(ratios) if ratios.size else 1.0
    by_step = np.linalg.norm(forward[:3, 3]) / np.linalg.norm(back[:3, 3])
    share = parallax**2 / (parallax**2 + _SURE_PARALLAX**2)
    share *= abs(np.log(by_step / by_depth)) < _AGREEMENT
    return float(
        np.clip(by_step**share * by_depth ** (1 - share), 1 / _LARGEST_RATIO, _LARGEST_RATIO)
    )
