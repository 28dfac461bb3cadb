"""At which pixels the frames speak for a correction of the depth."""

import numpy as np

from normscope.families.depth.refinement.alignment import depth_flow, residuals
from normscope.families.depth.refinement.pyramid import Level, blurred
from normscope.interface import Array

_WINDOW = 2.0  # The deviation of the weights over which evidence is pooled, in pixels.
_ENOUGH, _AMPLE = 1.0, 20.0  # Information: the inverse variance of a pixel's log-disparity.
_WHITE, _MOST_WHITE = 0.95, 0.2  # An overexposed pixel's value, and their share of a window.
_WORSE = 0.02  # A rise in the cost that is more than noise.
_FARTHER = 0.15  # A fall in the log-disparity from which a correction needs ample evidence.
_FARTHEST = 0.7  # One that is never believed: twice as far.


def is_supported(level: Level, net: Array, correction: Array, motions: Array) -> Array:
    """Boolean [height, width]. The first two `motions` lead to the target's two neighbours.

    Glare, and whatever travels along with the camera, moves too little in the frames, and so seems
    far away. A correction away from the camera therefore needs more evidence than any other.
    """
    disparity = net * np.exp(correction)
    before, after = residuals(level, net, motions), residuals(level, disparity, motions)
    # Information takes both parallax and texture across its direction.
    flow = depth_flow(level, after.warp, disparity, motions)
    slopes = after.gains * (flow[:, None] * after.warp.slopes).sum(axis=0)
    information = blurred((after.weights() * np.square(slopes).mean(axis=0)).sum(axis=0), _WINDOW)
    gains = blurred(before.costs(after.usual) - after.costs(after.usual), _WINDOW)
    white = blurred((level.target.min(axis=0) > _WHITE).astype(np.float32), _WINDOW)
    is_informed = (information > _ENOUGH) & (white < _MOST_WHITE) & (gains.mean(axis=0) > -_WORSE)
    both_agree = (information > _AMPLE) & (gains[:2].min(axis=0) > 0)
    both_agree &= correction > -_FARTHEST
    return np.asarray(~level.is_fixed & is_informed & ((correction > -_FARTHER) | both_agree))
