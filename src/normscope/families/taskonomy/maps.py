"""Reading dense targets. Each reader gives float32 [height, width, channels]."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from normscope.data.images import read_upright
from normscope.data.resizing import resize_bilinear, resize_nearest
from normscope.families.taskonomy.views import Encoding
from normscope.interface import Array

Size = tuple[int, int]

_NO_SURFACE = 64500  # And above, in a 16-bit depth image.
LOG_RANGE, UNITS_PER_METRE = np.log(65536), 512
_CURVATURE_MEAN, _CURVATURE_STD = (123.572, 120.1), (31.922, 21.658)


def depth(path: Path, size: Size, encoding: Encoding) -> Array:
    """Log depth, and a second channel that is 1 where no invalid pixel went into the first."""
    stored = _stored(path, channels=1, indexed=True)
    if stored.dtype == np.uint8 and not encoding.allows_8_bit_depth:
        raise ValueError("8-bit, but depth should be a 16-bit PNG in units of 1/512 m")
    farthest = np.iinfo(stored.dtype).max / encoding.units_per_metre
    if farthest < 0.5:
        raise ValueError(f"8-bit, so data.units_per_metre puts everything within {farthest:g} m")
    invalid = (stored == 0) | (stored.astype(np.int32) >= _NO_SURFACE)
    valid = resize_bilinear(invalid, size) == 0
    logarithm = np.log1p(stored * (UNITS_PER_METRE / encoding.units_per_metre)) / LOG_RANGE
    return np.concatenate([resize_bilinear(logarithm, size), valid], axis=-1, dtype=np.float32)


def metres(log_depth: Array) -> Array:
    return np.expm1(log_depth.clip(0, 2) * LOG_RANGE) / UNITS_PER_METRE


def normals(path: Path, size: Size, encoding: Encoding) -> Array:
    return 2 * _unit(path, size, channels=3) - 1


def grey(path: Path, size: Size, encoding: Encoding) -> Array:
    return 2 * _unit(path, size) - 1


def curvature(path: Path, size: Size, encoding: Encoding) -> Array:
    resized = resize_bilinear(_stored(path, channels=3)[..., :2], size)
    return ((resized - _CURVATURE_MEAN) / _CURVATURE_STD).astype(np.float32)


def texture_edges(path: Path, size: Size, encoding: Encoding) -> Array:
    return 2 * np.minimum(_unit(path, size) / 0.08, 1) - 1


def occlusion_edges(path: Path, size: Size, encoding: Encoding) -> Array:
    edges = 2 * _unit(path, size) / 0.00625 - 1
    sigma = 4 * size[1] / 256  # The original's blur is 4 pixels at a side of 256.
    radius = max(round(4 * sigma), 1)
    blurred = gaussian_filter(edges, sigma, output=float, radius=radius, axes=(0, 1))
    return blurred.astype(np.float32)


def texture_keypoints(path: Path, size: Size, encoding: Encoding) -> Array:
    return 2 * np.minimum(_unit(path, size) / 0.005, 1) - 1


def segment_ids(path: Path, size: Size, encoding: Encoding) -> Array:
    """Int32 [height, width]."""
    return resize_nearest(_stored(path, channels=1, indexed=True)[..., 0], size).astype(np.int32)


def class_ids(path: Path, size: Size, encoding: Encoding) -> Array:
    """Int16 [height, width], and -1 where the pixel does not count."""
    stored = segment_ids(path, size, encoding)
    ignored, classes = np.isin(stored, encoding.ignored_labels), stored - encoding.first_label
    count = len(encoding.class_weights)
    wrong = stored[~ignored & ((classes < 0) | (classes >= count))]
    if len(wrong):
        last = encoding.first_label + count - 1
        raise ValueError(f"has label {wrong[0]}, but the classes are {last + 1 - count} to {last}")
    return np.where(ignored, -1, classes).astype(np.int16)


def _stored(path: Path, *, channels: int, indexed: bool = False) -> Array:
    """The file's integers as uint8 or uint16. With `indexed`, a palette is not applied."""
    image = read_upright(path)
    if image.mode == "F":
        raise ValueError("holds floating-point numbers, but should hold 8- or 16-bit integers")
    if image.mode.startswith("I"):
        values = np.asarray(image).clip(0, 65535).astype(np.uint16)[..., None]
    elif indexed and image.mode in ("P", "1"):
        values = (np.asarray(image) * 1).astype(np.uint8)[..., None]
    else:
        values = np.asarray(image.convert("RGB"))
        if indexed and (values != values[..., :1]).any():
            raise ValueError("is in colour, but should hold one number per pixel")
        if channels == 1:
            values = np.asarray(image.convert("L"))[..., None]
    if values.shape[-1] != channels:
        raise ValueError(f"has {values.shape[-1]} channel, but should have {channels}")
    return values


def _unit(path: Path, size: Size, channels: int = 1) -> Array:
    stored = _stored(path, channels=channels)
    return resize_bilinear(stored, size) / np.iinfo(stored.dtype).max
