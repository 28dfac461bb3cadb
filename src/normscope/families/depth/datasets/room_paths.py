"""Walks through generated rooms, written as TUM RGB-D sequences and read like real ones."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from normscope.data.cache import cached_folder, digest
from normscope.data.images import image_size_of
from normscope.families.depth.datasets.tum import UNITS_PER_METRE, read_sequence
from normscope.families.depth.geometry.trajectories import matrices, tum_text
from normscope.families.depth.source import ClipData
from normscope.families.rooms import scene
from normscope.families.rooms.cameras import camera_path
from normscope.families.rooms.render import cast, focal_length, photograph
from normscope.families.rooms.scene import make_room, room_counts, room_generator

log = logging.getLogger(__name__)

_FRAMES, _SECONDS_PER_FRAME = 12, 0.2
_Y_DOWN_Z_FORWARD = np.diag([1, -1, -1])


def load(*, rooms: int, rooms_seed: int, **options: Any) -> ClipData:
    height, width = size = image_size_of(options["image_size"])
    counts = room_counts(rooms)

    def fill(root: Path) -> None:
        log.info("Rendering a walk through each of %d rooms, once.", rooms)
        for split, count in counts.items():
            for number in range(count):
                generator = room_generator(rooms_seed, split, number)
                # Training has no use for depth, so it gets none.
                _write_walk(root / f"{split}_{number}", generator, size, split != "train")

    root = cached_folder(Path("room_paths", digest(scene.VERSION, rooms, rooms_seed, size)), fill)
    camera = (focal_length(width), focal_length(width), (width - 1) / 2, (height - 1) / 2)
    splits = {
        split: [read_sequence(root / f"{split}_{number}", camera) for number in range(count)]
        for split, count in counts.items()
    }
    data = ClipData(splits, **options)
    data.is_generated = True
    return data


def _write_walk(
    folder: Path, generator: np.random.Generator, size: tuple[int, int], with_depth: bool
) -> None:
    room = make_room(generator)
    cameras, times = camera_path(room, _FRAMES, generator), _SECONDS_PER_FRAME * np.arange(_FRAMES)
    streams = {"rgb": [photograph(room, camera, size) for camera in cameras]}
    if with_depth:
        depths = [UNITS_PER_METRE * cast(room, camera, size).depth for camera in cameras]
        streams["depth"] = [np.rint(depth).astype(np.uint16) for depth in depths]
    for stream, images in streams.items():
        (folder / stream).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(folder / stream / f"{number}.png", compress_level=1)
        lines = [f"{time:.6f} {stream}/{number}.png\n" for number, time in enumerate(times)]
        (folder / f"{stream}.txt").write_text("".join(lines))
    rotations = np.array([camera.rotation @ _Y_DOWN_Z_FORWARD for camera in cameras])
    poses = matrices(rotations, np.array([camera.position for camera in cameras]))
    (folder / "groundtruth.txt").write_text(tum_text(times, poses))
