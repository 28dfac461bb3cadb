"""Generated rooms, written in Taskonomy's layout and read like the real data set.

Each room is a building. A domain is rendered when a task first needs it.
"""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from normscope.data.cache import cached_folder, digest
from normscope.data.images import image_size_of
from normscope.families.rooms import scene
from normscope.families.rooms.cameras import fixated_views
from normscope.families.rooms.render import FIELD_OF_VIEW, Camera, cast, free_distance, photograph
from normscope.families.rooms.scene import FACES, Room, make_room, room_counts, room_generator
from normscope.families.taskonomy.datasets.buildings import Buildings
from normscope.families.taskonomy.geometry import angles_of
from normscope.families.taskonomy.source import TaskData
from normscope.families.taskonomy.tasks import ROOM_TASKS
from normscope.families.taskonomy.views import TASKONOMY_CLASSES
from normscope.files import cache_dir
from normscope.interface import Array

log = logging.getLogger(__name__)

_POINTS, _VIEWS = 3, 4  # Per room, and per point.

Axes = Literal["taskonomy", "y_up"]


def load(
    *, task: str, rooms: int, rooms_seed: int, normal_axes: Axes = "taskonomy", **options: Any
) -> TaskData:
    side = max(image_size_of(options["image_size"]))
    views = Rooms(rooms, rooms_seed, side, normal_axes)
    data = TaskData(views, task, ROOM_TASKS[task], **options)
    data.is_generated = True
    return data


class Rooms(Buildings):
    def __init__(self, rooms: int, seed: int, side: int, normal_axes: Axes = "taskonomy") -> None:
        self._seed, self._side = seed, side
        self._normals = "normal_y_down" if normal_axes == "taskonomy" else "normal"
        self._place = Path("rooms", digest(scene.VERSION, rooms, seed, side))
        self._rooms = {
            f"{split}_{number}": (split, number)
            for split, count in room_counts(rooms).items()
            for number in range(count)
        }
        self._rendered: set[str] = set()
        self._render("rgb")
        assigned = {name: split for name, (split, _) in self._rooms.items()}
        super().__init__(cache_dir() / self._place, assigned, fractions=(0, 0))

    def files(self, domain: str) -> Sequence[Path]:
        domain = self._normals if domain == "normal" else domain
        self._render(domain)
        return super().files(domain)

    def _render(self, domain: str) -> None:
        def fill(folder: Path) -> None:
            log.info("Rendering %s for %d rooms, once.", domain, len(self._rooms))
            for name, (split, number) in self._rooms.items():
                generator = room_generator(self._seed, split, number)
                _write_room(folder / "taskonomy" / name, domain, generator, self._side)

        if domain not in self._rendered:
            cached_folder(self._place / domain, fill)
            self._rendered.add(domain)


def _write_room(folder: Path, domain: str, generator: np.random.Generator, side: int) -> None:
    room = make_room(generator)
    fixations = [fixated_views(room, _VIEWS, generator) for _ in range(_POINTS)]
    points = np.array([point for point, _ in fixations])
    folder.mkdir(parents=True)
    for point, (_, cameras) in enumerate(fixations):
        for view, camera in enumerate(cameras):
            path = folder / f"point_{point}_view_{view}_domain_{domain}.png"
            if domain == "point_info":
                info = _point_info(room, camera, points, point)
                info |= {"view_id": view, "resolution": side}
                path.with_suffix(".json").write_text(json.dumps(info))
            else:
                Image.fromarray(_picture(room, camera, domain, side)).save(path, compress_level=1)


def _point_info(room: Room, camera: Camera, points: Array, own: int) -> dict[str, Any]:
    sights = points - camera.position
    seen = sights @ camera.rotation
    in_frame = np.abs(seen[:, :2]).max(axis=-1) < -seen[:, 2] * np.tan(FIELD_OF_VIEW / 2)
    visible = in_frame & (free_distance(room, camera.position, sights) > 0.999)
    # Taskonomy's box has its x along the world's y, and its y along the world's x.
    ranges = np.stack([room.lows[0], room.highs[0]], axis=-1)[[1, 0, 2]]
    return {
        "point_uuid": str(own),
        "point_location": points[own].tolist(),
        "camera_location": camera.position.tolist(),
        "camera_rotation_final": angles_of(camera.rotation).tolist(),
        "field_of_view_rads": FIELD_OF_VIEW,
        "bounding_box_ranges": dict(zip("xyz", ranges.tolist(), strict=True)),
        "nonfixated_points_in_view": [p for p in np.flatnonzero(visible).tolist() if p != own],
    }


def _picture(room: Room, camera: Camera, domain: str, side: int) -> Array:
    if domain == "rgb":
        return photograph(room, camera, (side, side))
    if domain == "edge_texture":
        grey = photograph(room, camera, (side, side)).mean(axis=-1) / 255
        return _integers(65535 * np.hypot(*np.gradient(grey)), np.uint16)
    hits = cast(room, camera, (side, side))
    ray_lengths = np.linalg.norm(hits.rays, axis=0)
    distance, objects = hits.depth * ray_lengths, room.objects[hits.faces // FACES]
    match domain:
        case "depth_zbuffer":
            return _integers(512 * hits.depth, np.uint16)
        case "depth_euclidean":
            return _integers(512 * distance, np.uint16)
        case "normal" | "normal_y_down":
            # The camera's own axes are x right, y up and z towards the viewer.
            signs = (1, 1, 1) if domain == "normal" else (1, -1, -1)
            seen = np.moveaxis(hits.normals, 0, -1) @ camera.rotation
            return _integers(127.5 * (seen * signs + 1), np.uint8)
        case "reshading":  # A grey room, lit from the camera.
            facing = -(hits.normals * hits.rays).sum(axis=0) / ray_lengths
            return _integers(255 * facing / (1 + np.square(distance / 5)), np.uint8)
        case "edge_occlusion":  # Where inverse depth, which is linear across a plane, jumps.
            padded = np.pad(1 / hits.depth, 1, mode="reflect", reflect_type="odd")
            around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
            return _integers(410 * (np.abs(around * hits.depth - 4) > 0.08), np.uint16)
        case "segment_unsup2d":  # By material.
            return np.where(objects, objects + FACES, hits.faces + 1).astype(np.uint8)
        case "segment_unsup25d":
            return (hits.faces + 1).astype(np.uint8)
        case "segment_semantic":
            classes: Sequence[str] = list(TASKONOMY_CLASSES)
            return np.array([classes.index(kind) + 1 for kind in room.kinds], np.uint8)[objects]
    raise KeyError(domain)


def _integers(values: Array, dtype: type[np.integer[Any]]) -> Array:
    return np.rint(values).clip(0, np.iinfo(dtype).max).astype(dtype)
