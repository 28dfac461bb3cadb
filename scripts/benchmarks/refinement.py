"""Refining walks through generated rooms, from blurred depths and motions that are a degree off."""

import time
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from normscope.families.depth.clips import Clip, Frame
from normscope.families.depth.geometry.intrinsics import camera_matrix
from normscope.families.depth.geometry.trajectories import matrices
from normscope.families.depth.refinement.clip import ClipRefiner, Snippet
from normscope.families.depth.windows import windows_of
from normscope.families.rooms.cameras import camera_path
from normscope.families.rooms.render import cast, focal_length, photograph
from normscope.families.rooms.scene import make_room, room_generator

# The defaults of the rooms, of videos and KITTI, and of TUM; and SfMLearner's.
_SIZES = ((64, 64), (64, 208), (96, 128), (128, 416))
_ROOMS, _FRAMES = 3, 12


def refinement() -> dict[str, dict[str, float]]:
    """By size. A snippet whose depth is not corrected takes less time, so their share is given."""
    found = {}
    for size in _SIZES:
        snippets = [snippet for number in range(_ROOMS) for snippet in _walk(number, size)]
        refiner, started = ClipRefiner(), time.perf_counter()
        results = [each for snippet in snippets for each in refiner.add(snippet)] + refiner.finish()
        found["{}x{}".format(*size)] = {
            "seconds_per_frame": (time.perf_counter() - started) / len(results),
            "corrected_frames": float(np.mean([each.corrected.any() for each in results])),
        }
    return found


def _walk(number: int, size: tuple[int, int]) -> list[Snippet]:
    generator = room_generator(0, "validation", number)
    room, (height, width) = make_room(generator), size
    cameras, focal = camera_path(room, _FRAMES, generator), focal_length(width)
    frames = np.array([photograph(room, camera, size) for camera in cameras])
    rotations = np.array([camera.rotation @ np.diag([1, -1, -1]) for camera in cameras])
    poses = matrices(rotations, np.array([camera.position for camera in cameras]))
    intrinsics = camera_matrix(focal, focal, (width - 1) / 2, (height - 1) / 2)
    clip = Clip("walk", [Frame(Path(str(n)), n, n) for n in range(_FRAMES)], size, intrinsics)
    error = matrices(Rotation.from_euler("y", 1, degrees=True).as_matrix(), np.zeros((1, 3)))
    snippets = []
    for window in windows_of(clip, 3, 1, overlapping=False):
        middle = window.target.number
        disparity = gaussian_filter(1 / cast(room, cameras[middle], size).depth, height / 10)
        motions = error @ np.linalg.solve(poses[[middle - 1, middle + 1]], poses[middle])
        own = frames[middle - 1 : middle + 2]
        snippets.append(Snippet(clip, window, own, intrinsics, disparity, motions))
    return snippets
