"""Where one scene of a clip ends and another begins."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from normscope.families.depth.clips import Frame
from normscope.interface import Array

THUMBNAIL = (8, 8)
_UNLIKE = 0.15  # One less the correlation of two thumbnails, which no change of exposure alters.
_SUDDEN, _AROUND = 3.0, 3  # A cut is so many times any of so many steps before and after it.


def with_gaps_at_cuts(
    frames: Sequence[Frame], thumbnails: Iterable[Array], gap: int
) -> list[Frame]:
    """The frames' numbers jump by a further `gap` at each cut."""
    rows = np.array([thumbnail.ravel() for thumbnail in thumbnails], np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6
    changes = np.r_[0, np.square(np.diff(rows, axis=0)).sum(axis=1) / 2]
    around = sliding_window_view(np.pad(changes, _AROUND), 2 * _AROUND + 1)
    usual = np.delete(around, _AROUND, axis=1).max(axis=1)
    cuts = np.cumsum(changes > np.maximum(_UNLIKE, _SUDDEN * usual)).tolist()
    return [f._replace(number=f.number + gap * n) for f, n in zip(frames, cuts, strict=True)]
