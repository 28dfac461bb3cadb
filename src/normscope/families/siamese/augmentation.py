"""Varying the images of a pair."""

import numpy as np
from PIL import Image

from normscope.interface import Array

TURNS = 8  # Four quarter turns, each also mirrored.


def turned(images: Array, turn: int) -> Array:
    """One of a square's eight symmetries, applied alike to `images` [count, side, side, 3]."""
    return np.rot90(images[:, :, ::-1] if turn >= 4 else images, turn % 4, axes=(1, 2))


def jittered(pairs: Array, seeds: Array, strength: float, *, flip: bool) -> Array:
    """Moves each image of [batch, count, height, width, 3] by an affine map of its own.

    Each entry of the map is off the identity's by up to `strength`, with shifts in half sides.
    What comes into view takes the colour of the image's corner.
    """
    count, size = pairs.shape[1], (pairs.shape[3], pairs.shape[2])
    centre, moved = np.array(size) / 2, np.empty_like(pairs)
    draws = np.array([np.random.default_rng(seed).uniform(-1, 1, (count, 7)) for seed in seeds])
    linear = np.eye(2) + strength * draws[..., :4].reshape(-1, count, 2, 2)
    if flip:
        linear[..., 0] *= np.where(draws[..., 6:] < 0, -1, 1)
    shifts = centre * (1 + strength * draws[..., 4:6]) - linear @ centre
    maps = np.concatenate([linear, shifts[..., None]], axis=-1)
    for index in np.ndindex(pairs.shape[:2]):
        moved[index] = Image.fromarray(pairs[index]).transform(
            size,
            Image.Transform.AFFINE,
            maps[index].ravel().tolist(),
            Image.Resampling.BILINEAR,
            fillcolor=tuple(pairs[index][0, 0].tolist()),
        )
    return moved
