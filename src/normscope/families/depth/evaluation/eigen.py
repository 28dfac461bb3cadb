"""Scoring a depth map by the protocol of Eigen et al., with Garg's crop and median scaling."""

from typing import NamedTuple

import numpy as np

from normscope.data.resizing import resize_bilinear
from normscope.interface import Array

NAMES = ("abs_rel", "sq_rel", "rmse", "rmse_log", "a1", "a2", "a3")
_NEAREST = 1e-3
_GARG_ROWS, _GARG_COLUMNS = (0.40810811, 0.99189189), (0.03594771, 0.96405229)


class Protocol(NamedTuple):
    cap: float  # Metres.
    garg_crop: bool

    def __str__(self) -> str:
        crop = "Garg crop" if self.garg_crop else "no crop"
        return f"median scaling per image, {crop}, cap {self.cap:g} m, mean over images"


def errors(truth: Array, depth: Array) -> Array:
    """The seven of `NAMES`, over matching pixels."""
    gaps, ratios = truth - depth, np.maximum(truth / depth, depth / truth)
    return np.array(
        [
            np.mean(np.abs(gaps) / truth),
            np.mean(np.square(gaps) / truth),
            np.sqrt(np.mean(np.square(gaps))),
            np.sqrt(np.mean(np.square(np.log(ratios)))),
            *(np.mean(ratios < 1.25**power) for power in (1, 2, 3)),
        ]
    )


def score(truth: Array, depth: Array, protocol: Protocol) -> Array | None:
    """`depth` may have any size and scale. None if no pixel of `truth` counts."""
    height, width = truth.shape
    counted = (truth > _NEAREST) & (truth < protocol.cap)
    if protocol.garg_crop:
        top, bottom = (int(share * height) for share in _GARG_ROWS)
        left, right = (int(share * width) for share in _GARG_COLUMNS)
        crop = np.zeros_like(counted)
        crop[top:bottom, left:right] = True
        counted &= crop
    if not counted.any():
        return None
    true, ours = truth[counted], resize_bilinear(depth, (height, width))[counted].astype(float)
    return errors(true, (ours * np.median(true) / np.median(ours)).clip(_NEAREST, protocol.cap))


def scan_depth(points: Array, projection: Array, size: tuple[int, int]) -> Array:
    """A depth map from laser `points` (forward, left, up) and their 3x4 `projection`.

    As in the published evaluations, the depth is the forward coordinate, and pixels are shifted by
    one, a habit from MATLAB.
    """
    ahead = points[points[:, 0] >= 0, :3].astype(float)
    projected = ahead @ projection[:, :3].T + projection[:, 3]
    with np.errstate(divide="ignore", invalid="ignore"):
        pixels = np.rint(projected[:, 1::-1] / projected[:, 2:]) - 1
    seen = ((pixels >= 0) & (pixels < size)).all(axis=-1)
    depth = np.full(size, np.inf)
    np.minimum.at(depth, tuple(pixels[seen].astype(int).T), ahead[seen, 0])
    return np.where(np.isinf(depth), 0, depth)
