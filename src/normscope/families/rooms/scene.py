"""A furnished room as axis-aligned boxes. Metres, with z up and the floor at 0."""

from dataclasses import dataclass

import numpy as np

from normscope.interface import Array

VERSION = 1  # Part of every cache key: raise it when anything in this package draws otherwise.
SPLITS = ("train", "validation", "test")
FACES = 6  # Face `6 * box + 2 * axis + side`, where side 1 has its normal along +axis.
WAVELENGTHS = (2.0, 0.9, 0.45)

# Cameras stay this far from the walls and above `_LOWEST_EYE`, which clears all furniture.
_WALL_MARGIN, _LOWEST_EYE, _HIGHEST_EYE = 0.9, 1.1, 1.9

# A box is (along the wall, out from it, height) as (low, high) each. Tall ones hug the wall.
_FURNITURE = {
    "chair": [((0, 0.5), (0.3, 0.8), (0, 0.45)), ((0, 0.5), (0.3, 0.38), (0.45, 0.95))],
    "couch": [((0, 1.9), (0, 0.9), (0, 0.45)), ((0, 1.9), (0, 0.25), (0.45, 0.9))],
    "bed": [((0, 1.5), (0, 2.0), (0, 0.5)), ((0, 1.5), (0, 0.1), (0.5, 1.0))],
    "dining table": [
        ((0, 1.4), (0.9, 1.7), (0.68, 0.76)),
        ((0.1, 0.2), (1.0, 1.6), (0, 0.68)),
        ((1.2, 1.3), (1.0, 1.6), (0, 0.68)),
    ],
    "tv": [((0, 1.1), (0, 0.08), (1.1, 1.75))],
    "refrigerator": [((0, 0.7), (0, 0.65), (0, 1.8))],
    "background": [((0, 0.9), (0, 0.05), (0, 2.0))],  # A door.
}


@dataclass(frozen=True)
class Room:
    """Box 0 is the room itself, seen from inside."""

    lows: Array  # [boxes, 3]
    highs: Array
    objects: Array  # [boxes]: which piece of furniture a box is part of, and 0 for the room.
    kinds: tuple[str, ...]  # By object.
    colours: Array  # [3, faces]
    tiles: Array  # [3, faces]: radians per metre along the face's two axes, and contrast.
    waves: Array  # [waves, 6, faces]: radians per metre along both axes, phase, RGB amplitude.
    lamp: Array

    @property
    def free_space(self) -> tuple[Array, Array]:
        """The corners of the box in which a camera is never inside anything."""
        low, high = self.lows[0] + _WALL_MARGIN, self.highs[0] - _WALL_MARGIN
        return np.array([*low[:2], _LOWEST_EYE]), np.array([*high[:2], _HIGHEST_EYE])


def room_counts(rooms: int) -> dict[str, int]:
    """A tenth of the rooms each for validation and test."""
    tenth = max(rooms // 10, 1)
    return dict(zip(SPLITS, (rooms - 2 * tenth, tenth, tenth), strict=True))


def room_generator(seed: int, split: str, number: int) -> np.random.Generator:
    """Each split has a stream of its own, so its rooms do not change with the others' counts."""
    return np.random.default_rng([seed, SPLITS.index(split), number])


def make_room(generator: np.random.Generator) -> Room:
    size = generator.uniform([4.0, 4.0, 2.4], [7.5, 7.5, 3.2])
    boxes, objects, kinds = [np.stack([np.zeros(3), size])], [0], ["background"]
    for kind in generator.choice(list(_FURNITURE), 9):
        parts = _placed(np.array(_FURNITURE[kind]), size, generator)
        low, high = parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)
        if not any(((low < box[1]) & (box[0] < high)).all() for box in boxes[1:]):
            boxes += list(parts)
            objects += [len(kinds)] * len(parts)
            kinds.append(str(kind))
    corners = np.array(boxes) + np.array([*generator.uniform(-5, 5, 2), 0])
    # Each wall, the floor and the ceiling have a material of their own, and so has each object.
    materials = np.concatenate([np.arange(FACES), FACES - 1 + np.repeat(objects[1:], FACES)])
    colours, tiles, waves = (
        table[..., materials.astype(int)].astype(np.float32)
        for table in _materials(FACES - 1 + len(kinds), generator)
    )
    lamp = corners[0, 0] + size * generator.uniform([0.25, 0.25, 0.7], [0.75, 0.75, 0.85])
    lows, highs = corners[:, 0], corners[:, 1]
    return Room(lows, highs, np.array(objects), tuple(kinds), colours, tiles, waves, lamp)


def _placed(parts: Array, size: Array, generator: np.random.Generator) -> Array:
    """Stands `parts` [boxes, 3, 2] against a random wall. Returns corners [boxes, 2, 3]."""
    parts = parts * generator.uniform(0.85, 1.05, (3, 1))
    along, at_far_wall = generator.integers(2, size=2)
    parts[:, 0] += generator.uniform(0, size[along] - parts[:, 0].max())
    if at_far_wall:
        parts[:, 1] = size[1 - along] - parts[:, 1, ::-1]
    return parts[:, [along, 1 - along, 2]].transpose(0, 2, 1)


def _materials(count: int, generator: np.random.Generator) -> tuple[Array, Array, Array]:
    colours = generator.uniform(0.3, 0.8, count) + generator.uniform(-0.17, 0.17, (3, count))
    periods = generator.uniform(0.6, 1.4, (2, count))
    # A frequency of 0 along one axis turns the chequers into stripes.
    striped = np.arange(2)[:, None] == generator.integers(4, size=count)
    tiles = np.vstack([2 * np.pi / periods * ~striped, generator.uniform(0.1, 0.25, count)])
    waves = []
    for wavelength in WAVELENGTHS:
        heading, phase = generator.uniform(0, 2 * np.pi, (2, count))
        frequency = 2 * np.pi / (wavelength * generator.uniform(0.8, 1.25, count))
        direction = frequency * np.stack([np.cos(heading), np.sin(heading)])
        waves.append(np.vstack([direction, phase, generator.uniform(0.02, 0.13, (3, count))]))
    return colours, tiles, np.array(waves)
