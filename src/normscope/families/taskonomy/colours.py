"""Lab colours, and colorization's 313 bins of a and b (Zhang et al., 2016). No TensorFlow."""

import numpy as np

from normscope.interface import Array, Arrays

TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / np.array([[0.95047], [1.0], [1.08883]])
SHARPNESS = 2.606  # Logits are multiplied by this before their mean colour is taken.
NEIGHBOURS, SMOOTHING = 10, 50.0  # A colour weighs its nearest bins by exp(-distance² / 50).

# For a = -90, -80, ... 100: the first and the last b, in tens.
_FIRST = (5, 2, 0, -2, -3, -4, -5, -5, -6, -7, -8, -8, -9, -10, -10, -11, -11, -11, -11, -9)
_LAST = (9, 9, 9, 9, 10, 10, 10, 10, 10, 10, 9, 9, 9, 9, 8, 8, 8, 7, 7, 0)
BINS = 10 * np.array(
    [
        (a, b)
        for a, (first, last) in enumerate(zip(_FIRST, _LAST, strict=True), start=-9)
        for b in range(first, last + 1)
    ],
    np.float32,
)

_SHARES = np.arange(256) / 255
LINEAR = np.where(_SHARES > 0.04045, ((_SHARES + 0.055) / 1.055) ** 2.4, _SHARES / 12.92)
"""The intensity of each 8-bit value."""

_FROM_ROOTS = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
_RAREST = 1e-6  # Keeps the cross-entropy of a colour that training never had finite.


def to_lab(pixels: Array) -> Array:
    """From uint8 RGB to L in 0..100, a and b."""
    xyz = LINEAR[pixels] @ TO_XYZ.T
    roots = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return roots @ _FROM_ROOTS.T - [16, 0, 0]


def to_rgb(lab: Array) -> Array:
    """Colours that a screen cannot show are clipped."""
    roots = (lab + np.array([16, 0, 0])) @ np.linalg.inv(_FROM_ROOTS).T
    xyz = np.where(roots > 0.2068966, roots**3, (roots - 16 / 116) / 7.787)
    return _encoded(xyz @ np.linalg.inv(TO_XYZ).T)


def greyed(pixels: Array) -> Array:
    """The grey of the same lightness, still in three channels."""
    return _encoded(LINEAR[pixels] @ TO_XYZ[1])[..., None].repeat(3, axis=-1)


def nearest_bins(colours: Array) -> Array:
    """For a and b on the last axis."""
    return (np.square(BINS).sum(axis=1) - 2 * colours.astype(np.float32) @ BINS.T).argmin(axis=-1)


def mean_colours(logits: Array) -> Array:
    odds = np.exp(SHARPNESS * (logits - logits.max(axis=-1, keepdims=True)))
    return odds @ BINS / odds.sum(axis=-1, keepdims=True)


def bin_frequencies(truth: Arrays) -> list[float]:
    counts = np.bincount(nearest_bins(truth["colours"]).ravel(), minlength=len(BINS))
    shares = np.maximum(counts / counts.sum(), _RAREST)
    return (shares / shares.sum()).tolist()


def by_frequency(truth: Arrays, frequencies: Array) -> Arrays:
    """Each pixel's nearest `bin`, its `frequency`, and a `mask` that weighs rare colours up."""
    smoothed = _BLUR @ frequencies
    weights = 1 / (smoothed + 1 / len(BINS))
    bins = nearest_bins(truth["colours"]).astype(np.int32)
    mask = (weights / (smoothed @ weights))[bins, None]
    return {"bin": bins, "frequency": frequencies[bins], "mask": mask}


def _encoded(linear: Array) -> Array:
    linear = linear.clip(0, 1)
    shares = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return np.rint(255 * shares).astype(np.uint8)


_NEARNESS = np.exp(-np.square(BINS[:, None] - BINS).sum(axis=-1).astype(float) / SMOOTHING)
_BLUR = _NEARNESS / _NEARNESS.sum(axis=0)
