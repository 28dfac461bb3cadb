"""Casting one ray per pixel into a room. Shading does not depend on where the camera is."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from normscope.families.rooms.scene import FACES, Room
from normscope.interface import Array

FIELD_OF_VIEW = np.radians(75)  # Across the image's width.
_CORNERS = np.array(list(product([False, True], repeat=3)))


@dataclass(frozen=True)
class Camera:
    """`rotation` maps camera to world. The camera has x right and y up, and looks along -z."""

    position: Array
    rotation: Array


@dataclass(frozen=True)
class Hits:
    """What each pixel's centre sees. Vectors are [3, height, width], in the world's axes."""

    depth: Array  # Along the optical axis.
    faces: Array
    rays: Array  # Of the length that advances the depth by 1.
    points: Array

    @property
    def normals(self) -> Array:
        axes, signs = self.faces % FACES // 2, self.faces % 2 * 2 - 1
        return ((np.arange(3)[:, None, None] == axes) * signs).astype(np.float32)


def focal_length(width: int) -> float:
    """In pixels. The principal point is the middle of the image."""
    return float(width / 2 / np.tan(FIELD_OF_VIEW / 2))


def cast(room: Room, camera: Camera, size: tuple[int, int]) -> Hits:
    height, width = size
    right = (np.arange(width, dtype=np.float32) - (width - 1) / 2) / focal_length(width)
    up = ((height - 1) / 2 - np.arange(height, dtype=np.float32)) / focal_length(width)
    x, y, z = camera.rotation.T.astype(np.float32)[..., None, None]
    rays = x * right + (y * up[:, None] - z)
    rays[rays == 0] = 1e-12
    inverse = 1 / rays
    lows, highs = (
        (corners - camera.position).astype(np.float32)[..., None, None]
        for corners in (room.lows, room.highs)
    )
    exits = np.maximum(lows[0] * inverse, highs[0] * inverse)
    depth, boxes = exits.min(axis=0), np.zeros(size, np.int32)
    crossings = exits  # Per axis. The one that equals the depth tells which face was hit.
    for box, (rows, columns) in _windows(room, camera, size).items():
        at_low, at_high = (side[box] * inverse[:, rows, columns] for side in (lows, highs))
        entries = np.minimum(at_low, at_high)
        near, far = entries.max(axis=0), np.maximum(at_low, at_high).min(axis=0)
        hit = (near > 0) & (near < far) & (near < depth[rows, columns])
        np.copyto(depth[rows, columns], near, where=hit)
        np.copyto(boxes[rows, columns], box, where=hit)
        np.copyto(crossings[:, rows, columns], entries, where=hit)
    axes = np.where(crossings[0] == depth, 0, np.where(crossings[1] == depth, 1, 2))
    faces = FACES * boxes + 2 * axes + (_along(axes, rays) < 0)
    points = camera.position.astype(np.float32)[:, None, None] + rays * depth
    return Hits(depth, faces, rays, points)


def photograph(room: Room, camera: Camera, size: tuple[int, int]) -> Array:
    """8-bit RGB [height, width, 3], from four rays per pixel."""
    hits = cast(room, camera, (2 * size[0], 2 * size[1]))
    axes = hits.faces % FACES // 2
    u, v = _along(axes, hits.points[[1, 2, 0]]), _along(axes, hits.points[[2, 0, 1]])
    across, down, contrast = room.tiles.take(hits.faces, axis=-1)
    chequers = np.clip(4 * np.cos(across * u), -1, 1) * np.clip(4 * np.cos(down * v), -1, 1)
    pattern = 1 + contrast * chequers
    for wave in room.waves.take(hits.faces, axis=-1):
        pattern = pattern + wave[3:] * np.sin(wave[0] * u + wave[1] * v + wave[2])
    to_lamp = room.lamp.astype(np.float32)[:, None, None] - hits.points
    facing = _along(axes, to_lamp) * (hits.faces % 2 * 2 - 1).astype(np.float32)
    light = 0.55 + 0.55 * np.maximum(facing, 0) / np.sqrt(np.square(to_lamp).sum(axis=0))
    rgb = room.colours.take(hits.faces, axis=-1) * pattern * light
    rgb = rgb[:, ::2] + rgb[:, 1::2]
    rgb = (rgb[..., ::2] + rgb[..., 1::2]) * (255 / 4)
    return np.rint(rgb.clip(0, 255)).astype(np.uint8).transpose(1, 2, 0)


def free_distance(room: Room, origin: Array, directions: Array) -> Array:
    """How many times each of `directions` [rays, 3] fits between `origin` and a surface."""
    inverse = 1 / np.where(directions == 0, 1e-12, directions)[:, None]
    at_low, at_high = (room.lows - origin) * inverse, (room.highs - origin) * inverse
    near, far = np.minimum(at_low, at_high).max(axis=-1), np.maximum(at_low, at_high).min(axis=-1)
    return np.minimum(np.where((near > 0) & (near < far), near, np.inf).min(axis=-1), far[:, 0])


def _along(axes: Array, vectors: Array) -> Array:
    return np.where(axes == 0, vectors[0], np.where(axes == 1, vectors[1], vectors[2]))


def _windows(room: Room, camera: Camera, size: tuple[int, int]) -> dict[int, tuple[slice, slice]]:
    """The rows and columns that each box may cover. Testing only those saves most of the time."""
    corners = np.where(_CORNERS, room.highs[:, None], room.lows[:, None])
    seen = (corners - camera.position) @ camera.rotation
    ahead = seen[..., 2] < -1e-3
    scale = focal_length(size[1]) / np.where(ahead, -seen[..., 2], 1)
    middle = np.divide(size, 2)
    pixels = np.stack([-seen[..., 1], seen[..., 0]], axis=-1) * scale[..., None] + middle
    whole = ahead.all(axis=1)[:, None]  # A box that reaches behind the camera may be anywhere.
    first = np.where(whole, pixels.min(axis=1) - 1, 0).clip(0, size).astype(int)
    last = np.where(whole, pixels.max(axis=1) + 2, size).clip(0, size).astype(int)
    return {
        box: (slice(first[box, 0], last[box, 0]), slice(first[box, 1], last[box, 1]))
        for box in range(1, len(corners))
        if ahead[box].any() and (first[box] < last[box]).all()
    }
