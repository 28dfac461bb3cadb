"""What a model sees of a view: which other views join it, and how the images are altered."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from normscope.data.resizing import resize_bilinear
from normscope.families.taskonomy import colours
from normscope.families.taskonomy.views import Views
from normscope.interface import Array

JIGSAW_PERMUTATIONS = 100
_FIRST_PERMUTATION = (6, 5, 2, 4, 7, 3, 1, 8, 0)


class Examples(NamedTuple):
    """An example starts from one of the `anchors`, and `group` draws its views from a seed."""

    anchors: Array
    group: Callable[[int, int], Sequence[int]]


def _alone(views: Views, rows: Array) -> Examples:
    return Examples(rows, lambda row, seed: [row])


def _fixated(views: Views, rows: Array, count: int = 2) -> Examples:
    _, points = views.points()
    by_point = _rows_by(rows, lambda row: [points[row]])
    anchors = rows[[len(by_point[points[row]]) >= count for row in rows]]
    return Examples(
        anchors, lambda row, seed: [row, *_others(by_point[points[row]], row, count - 1, seed)]
    )


def _overlapping(views: Views, rows: Array) -> Examples:
    seen = views.sightings.seen
    by_point = _rows_by(rows, lambda row: seen[row])

    def shared(row: int) -> list[int]:
        return [point for point in seen[row] if len(by_point[point]) > 1]

    def group(row: int, seed: int) -> list[int]:
        points = shared(row)
        return [row, *_others(by_point[points[seed % len(points)]], row, 1, seed)]

    return Examples(rows[[bool(shared(row)) for row in rows]], group)


def _matching_or_not(views: Views, rows: Array) -> Examples:
    """Half show one point twice. The others show two points of one building."""
    (buildings, points), matching = views.points(), _fixated(views, rows)
    by_building = {b: np.array(r) for b, r in _rows_by(rows, lambda row: [buildings[row]]).items()}
    varied = {b for b, members in by_building.items() if np.ptp(points[members])}

    def group(row: int, seed: int) -> Sequence[int]:
        if seed % 2:
            return matching.group(row, seed)
        members = by_building[buildings[row]]
        return [row, *_others(members[points[members] != points[row]].tolist(), row, 1, seed)]

    anchors = matching.anchors
    return Examples(anchors[np.isin(buildings[anchors], list(varied))], group)


def _rows_by(rows: Array, keys: Callable[[int], Iterable[int]]) -> dict[int, list[int]]:
    found = defaultdict(list)
    for row in rows.tolist():
        for key in keys(row):
            found[key].append(row)
    return found


def _others(rows: Sequence[int], own: int, count: int, seed: int) -> list[int]:
    candidates = [row for row in rows if row != own]
    return np.random.default_rng(seed).choice(candidates, count, replace=False).tolist()


def _noisy(image: Array, seed: int, size: tuple[int, int]) -> Array:
    noise = np.random.default_rng(seed).normal(0, 25.5, image.shape)
    return (image + noise).clip(0, 255).astype(np.float32)


def _holed(image: Array, seed: int, size: tuple[int, int]) -> Array:
    (height, width), holed = size, image.astype(np.float32)
    holed[height // 4 : 3 * height // 4, width // 4 : 3 * width // 4] = 127.5
    return holed


@cache
def jigsaw_table() -> Array:
    """[100, 9]. Each is the one with the largest sum of Hamming distances to those before it."""
    every = np.array(list(permutations(range(9))), np.int8).T.copy()
    chosen, distances = [np.array(_FIRST_PERMUTATION, np.int8)], np.zeros(every.shape[1])
    while len(chosen) < JIGSAW_PERMUTATIONS:
        differing = (every != chosen[-1][:, None]).sum(axis=0, dtype=np.int8)
        # Ninths, added in this order: their rounding breaks ties as the original's table did.
        distances += differing / 9
        distances[differing == 0] = -np.inf
        chosen.append(every[:, distances.argmax()])
    return np.array(chosen)


def jigsaw_labels(seeds: Array) -> Array:
    return (seeds % JIGSAW_PERMUTATIONS).astype(np.int32)


def jigsaw_tiles(image: Array, seed: int, size: tuple[int, int]) -> Array:
    """[9, height, width, 3]: a random crop from each cell of a 3x3 grid, in the seed's order."""
    generator = np.random.default_rng(seed)
    cell = np.array(image.shape[:2]) // 3
    height, width = crop = 9 * cell // 10
    cut = []
    for number in jigsaw_table()[seed % JIGSAW_PERMUTATIONS]:
        top, left = cell * divmod(int(number), 3) + generator.integers(cell - crop + 1)
        cut.append(resize_bilinear(image[top : top + height, left : left + width], size))
    return np.rint(cut).astype(np.uint8)


@dataclass(frozen=True)
class Inputs:
    count: int = 1  # Images per example.
    examples: Callable[[Views, Array], Examples] = _alone
    alter: Callable[[Array, int, tuple[int, int]], Array] | None = None
    zoom: int = 1  # The image is read at this many times `data.image_size`.
    needs: str = "an image"


IMAGE = Inputs()
NOISY_IMAGE = Inputs(alter=_noisy)
HOLED_IMAGE = Inputs(alter=_holed)
GREY_IMAGE = Inputs(alter=lambda image, seed, size: colours.greyed(image))
TILES = Inputs(9, alter=jigsaw_tiles, zoom=2)  # Taskonomy's 512 pixels, for tiles of 256.
FIXATED_PAIR = Inputs(2, _fixated, needs="two views of one point")
FIXATED_TRIPLE = Inputs(3, partial(_fixated, count=3), needs="three views of one point")
OVERLAPPING_PAIR = Inputs(2, _overlapping, needs="two views that see one point")
MATCH_OR_NOT = Inputs(2, _matching_or_not, needs="two views of one point, and another point")
