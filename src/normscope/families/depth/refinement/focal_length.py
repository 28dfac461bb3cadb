"""The focal length that a clip's frames speak for. A wrong one bends depths and tracks."""

from collections.abc import Iterable

import numpy as np

from normscope.blas import one_blas_thread
from normscope.families.depth.refinement import epipolar
from normscope.families.depth.refinement.matching import Matches
from normscope.families.depth.refinement.snippet import matches_in
from normscope.interface import Array

_FACTORS = 1.2 ** np.arange(-5, 6)
_CLEARLY_WORSE, _SLACK = 1.08, 20.0  # So many times the least misfit, and so many matches more.


def focal_factor(snippets: Iterable[Array], intrinsics: Array) -> float:
    """By which to multiply the focal lengths. It is 1 unless another fits clearly better."""
    misfits = np.zeros(len(_FACTORS))
    with one_blas_thread():
        for frames in snippets:
            for matches, motion in matches_in(frames, intrinsics):
                misfits += [_misfit(matches, motion, factor) for factor in _FACTORS]
    best, given = misfits.argmin(), misfits[len(_FACTORS) // 2]
    if best in (0, len(_FACTORS) - 1) or given < _CLEARLY_WORSE * misfits[best] + _SLACK:
        return 1.0
    near = np.s_[best - 1 : best + 2]
    curvature, slope, _ = np.polyfit(np.log(_FACTORS[near]), misfits[near], 2)
    return float(np.exp(-slope / (2 * curvature)))


def _misfit(matches: Matches, start: Array, factor: float) -> float:
    zoom = [factor, factor, 1]
    zoomed = matches._replace(rays=matches.rays / zoom, projections=matches.projections * zoom)
    return epipolar.misfit(zoomed, epipolar.best_motion(zoomed, start))
