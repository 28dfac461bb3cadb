"""Where cameras stand in a room: around the points they fixate, or along a path."""

import numpy as np

from normscope.families.rooms.render import Camera, free_distance
from normscope.families.rooms.scene import Room
from normscope.interface import Array

_NEAREST_POINT = 1.5  # Metres.
_SPREAD = np.radians(40)  # Views of a point lie within this angle of one bearing, seen from above.
_CANDIDATES = 64
_WALK = (1.6, 2.6)  # Metres. The smallest room's free space is 3.1 across.


def aimed(position: Array, heading: float, pitch: float, roll: float = 0.0) -> Camera:
    """`heading` is from +x towards +y, and `pitch` is upwards."""
    forward = np.array([*(np.cos(pitch) * _bearing(heading)), np.sin(pitch)])
    right = np.array([np.sin(heading), -np.cos(heading), 0])
    up = np.array([*(-np.sin(pitch) * _bearing(heading)), np.cos(pitch)])
    cosine, sine = np.cos(roll), np.sin(roll)
    axes = [cosine * right + sine * up, cosine * up - sine * right, -forward]
    return Camera(position, np.stack(axes, axis=1))


def fixated_views(
    room: Room, count: int, generator: np.random.Generator
) -> tuple[Array, list[Camera]]:
    """A point on a surface, and cameras that have it, unhidden, in the middle of their image."""
    while True:
        first = generator.uniform(*room.free_space)
        heading, pitch = generator.uniform([-np.pi, -0.6], [np.pi, 0.25])
        forward = -aimed(first, heading, pitch).rotation[:, 2]
        point = first + forward * free_distance(room, first, forward[None])[0]
        found: list[Camera] = []
        places = generator.uniform(*room.free_space, (_CANDIDATES * count, 3))
        sights = point - places
        headings, levels = np.arctan2(sights[:, 1], sights[:, 0]), np.hypot(*sights.T[:2])
        suitable = (np.cos(headings - heading) > np.cos(_SPREAD)) & (levels > _NEAREST_POINT)
        for index in np.flatnonzero(suitable):
            if free_distance(room, places[index], sights[index][None])[0] > 0.999:
                tilt = np.arctan2(sights[index, 2], levels[index])
                found.append(aimed(places[index], headings[index], tilt))
            if len(found) == count:
                return point, found


def camera_path(room: Room, frames: int, generator: np.random.Generator) -> list[Camera]:
    """A curved walk of about two metres, looking ahead or aside, while the gaze wanders."""
    while True:
        start, end, pull = generator.uniform(*room.free_space, (3, 3))
        if _WALK[0] < np.linalg.norm(end - start) < _WALK[1]:
            break

    def wander(size: float) -> Array:
        """Smooth, and within ±size."""
        rate, phase = generator.uniform([0.15, 0], [0.35, 2 * np.pi])
        return size * np.sin(rate * np.arange(frames) + phase)

    done, bend = np.linspace(0, 1, frames)[:, None], (start + end + pull) / 3
    positions = (1 - done) ** 2 * start + 2 * done * (1 - done) * bend + done**2 * end
    # Of a few directions the most open one, so that few frames show nothing but a wall.
    gazes = np.arctan2(*(end - start)[1::-1]) + generator.uniform(-1.8, 1.8, 4)
    sights = np.column_stack([*_bearing(gazes), np.zeros_like(gazes)])
    headings = gazes[free_distance(room, positions[frames // 2], sights).argmax()] + wander(0.15)
    pitches, rolls = -0.25 + wander(0.08), wander(0.03)
    return [aimed(*pose) for pose in zip(positions, headings, pitches, rolls, strict=True)]


def _bearing(angle: Array | float) -> Array:
    return np.array([np.cos(angle), np.sin(angle)])
