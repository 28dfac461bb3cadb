"""The jigsaw task's hundred permutations, and cutting an image into its nine tiles."""

from functools import cache
from itertools import permutations

import numpy as np

from normscope.data.resizing import resize_bilinear
from normscope.interface import Array

COUNT = 100
_FIRST = (6, 5, 2, 4, 7, 3, 1, 8, 0)


@cache
def permutation_table() -> Array:
    """[100, 9]. Each is the one with the largest sum of Hamming distances to those before it."""
    every = np.array(list(permutations(range(9))), np.int8).T.copy()
    chosen, distances = [np.array(_FIRST, np.int8)], np.zeros(every.shape[1])
    while len(chosen) < COUNT:
        differing = (every != chosen[-1][:, None]).sum(axis=0, dtype=np.int8)
        # Ninths, added in this order: their rounding breaks ties as the original's table did.
        distances += differing / 9
        distances[differing == 0] = -np.inf
        chosen.append(every[:, distances.argmax()])
    return np.array(chosen)


def label_of(seeds: Array) -> Array:
    return (seeds % COUNT).astype(np.int32)


def tiles(image: Array, seed: int, size: tuple[int, int]) -> Array:
    """[9, height, width, 3]: a random crop from each cell of a 3x3 grid, in the seed's order."""
    generator = np.random.default_rng(seed)
    cell = np.array(image.shape[:2]) // 3
    height, width = crop = 9 * cell // 10
    cut = []
    for number in permutation_table()[seed % COUNT]:
        top, left = cell * divmod(int(number), 3) + generator.integers(cell - crop + 1)
        cut.append(resize_bilinear(image[top : top + height, left : left + width], size))
    return np.rint(cut).astype(np.uint8)
