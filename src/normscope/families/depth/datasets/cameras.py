"""From the camera that the user gives to the pinhole camera of a clip's frames."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from normscope.data import accounting
from normscope.data.files_as_rows import UNREADABLE
from normscope.data.images import first_size, open_image
from normscope.data.orientation import UPRIGHT, Orientation, exif_orientation
from normscope.errors import UserError, some_of
from normscope.families.depth.datasets.calibration import Calibration
from normscope.families.depth.datasets.camera_files import read_cameras
from normscope.families.depth.geometry.intrinsics import (
    Size,
    camera_matrix,
    parameters_of,
    require_pixels,
    resized,
    turned,
)
from normscope.families.depth.geometry.lenses import MODELS, Lens
from normscope.families.depth.geometry.undistortion import Undistortion, fitted_to
from normscope.interface import Array

log = logging.getLogger(__name__)

Intrinsics = Sequence[float] | str | Path

_AGREEMENT = 0.05  # Cameras whose numbers differ by less count as one.
_SIDEWAYS_RAY = (np.array(0.5), np.array(0.3))  # Two lenses are compared by where they put it.
_AS_THEY_ARE = "If the frames are undistorted already, give their own fx, fy, cx and cy instead."


class Framing(NamedTuple):
    """How a clip's frames lie in their files."""

    size: Size  # Upright, in pixels.
    shown: Size  # It differs if the pixels are not square.
    orientation: Orientation = UPRIGHT
    source: Path | None = None  # The video, or the frames' folder.


class Camera(NamedTuple):
    matrix: Array  # In pixels of the upright frames, once they are undistorted.
    undistortion: Undistortion | None = None


def framing_of(images: Sequence[Path]) -> Framing:
    size, orientation = first_size(images), UPRIGHT
    with suppress(*UNREADABLE), open_image(images[0]) as image:
        orientation = exif_orientation(image)
    return Framing(size, size, orientation, images[0].parent)


def has_distortion(given: Intrinsics) -> bool:
    return isinstance(given, str | Path) and any(found.lens for found in read_cameras(Path(given)))


def camera_for(
    given: Intrinsics, frames: Framing, origin: str, *, undistort: bool = True
) -> Camera:
    """`origin` names the setting, for messages."""
    if not isinstance(given, str | Path):
        if len(given) != 4:
            raise UserError(f"data.intrinsics is {list(given)}, but should be [fx, fy, cx, cy].")
        require_pixels(camera_matrix(*given), frames.size, origin)
        return Camera(camera_matrix(*given))
    found = read_cameras(Path(given))
    if not undistort and any(camera.lens for camera in found):
        accounting.remark("cameras", "with lens distortion, which is not undone", [given])
        found = [camera._replace(lens=None) for camera in found]
    _require_known_lenses(given, found)
    chosen = _one_of(given, found, frames)
    matrix, orientation = _in_pixels_of(frames, chosen, given)
    require_pixels(matrix, frames.size, str(given))
    if chosen.lens is None:
        return Camera(matrix)
    undistortion = fitted_to(chosen.lens, matrix, frames.size, orientation)
    if undistortion is None:
        raise UserError(
            f"{given}: the {chosen.lens.model} distortion {list(chosen.lens.coefficients)} cannot "
            f"be undone, since it maps no pinhole's view into the frames. {_AS_THEY_ARE}"
        )
    matrix = undistortion.intrinsics(frames.size)
    log.info(
        "%s: the frames are undistorted from the %s model, into a pinhole camera with fx=%.5g, "
        "fy=%.5g, cx=%.5g, cy=%.5g.",
        *(frames.source or given, chosen.lens.model, *parameters_of(matrix)),
    )
    return Camera(matrix, undistortion)


def _require_known_lenses(path: str | Path, found: Sequence[Calibration]) -> None:
    for model, coefficients in (camera.lens for camera in found if camera.lens):
        if not model:
            raise UserError(
                f"{path} has four distortion coefficients, which may be OpenCV's k1, k2, p1, p2 or "
                "its fisheye's k1 to k4. Add the key distortion_model, with the value plumb_bob "
                "or equidistant."
            )
        if model not in MODELS or len(coefficients) > MODELS[model][1]:
            raise UserError(
                f"{path} has the lens model {model[:40]!r} with {len(coefficients)} coefficients, "
                f"which cannot be undistorted. These can: {', '.join(MODELS)}. {_AS_THEY_ARE}"
            )


def _one_of(path: str | Path, found: list[Calibration], frames: Framing) -> Calibration:
    """A rig has several cameras. COLMAP fits one to each image, unless told that they share it."""
    places = frames.source.absolute().with_suffix("").parts if frames.source else ()
    for place in reversed(places):
        for camera in found:
            if camera.name == place.lower():
                return camera
    sizes = (frames.size, frames.orientation.of_size(frames.size))
    found = [camera for camera in found if camera.size in sizes] or found
    matrices = np.array([camera.matrix for camera in found])
    typical = np.sort(matrices, axis=0)[len(found) // 2]
    rays = np.array([(camera.lens or Lens("radtan")).distort(*_SIDEWAYS_RAY) for camera in found])
    middle = np.argsort(rays[:, 0])[len(found) // 2]
    names = [camera.name for camera in found if camera.name]
    if (
        len({camera.size for camera in found}) > 1
        or not np.allclose(matrices, typical, rtol=_AGREEMENT)
        or not np.allclose(rays, rays[middle], rtol=_AGREEMENT, equal_nan=True)
    ):
        naming = f", or name their folder or video after it: {some_of(names)}" if names else ""
        raise UserError(
            f"{path} lists {len(found)} cameras that differ. Keep the frames' own{naming}."
        )
    if len(names) > 1:
        text = "taken as the first of a rig (name the frames' folder or video after another)"
        accounting.remark("cameras", text, [f"{names[0]} in {path}"])
    return found[0] if names else found[middle]._replace(matrix=typical)


def _in_pixels_of(
    frames: Framing, camera: Calibration, path: str | Path
) -> tuple[Array, Orientation]:
    """Also how the calibrated images must be turned to be the frames."""
    turn, calibrated = frames.orientation, camera.size or frames.size

    def fits(size: Size) -> bool:
        wanted = (frames.size, frames.shown)
        return any(
            abs(size[0] * width / (size[1] * height) - 1) <= 0.02 for height, width in wanted
        )

    sizes = (
        f"{calibrated[1]}x{calibrated[0]} images, and the frames are "
        f"{frames.size[1]}x{frames.size[0]}"
    )
    if fits(calibrated):
        if turn != UPRIGHT and fits(turn.of_size(calibrated)):
            text = "taken to be for the frames as shown, which are stored turned or mirrored"
            accounting.remark("cameras", text, [path])
        matrix, turn = camera.matrix, UPRIGHT
    elif fits(turn.of_size(calibrated)):  # COLMAP, for one, calibrates the pixels as stored.
        matrix, calibrated = turned(camera.matrix, calibrated, turn), turn.of_size(calibrated)
    else:
        raise UserError(
            f"{path} is for {sizes}. If they were cropped or turned, give their own "
            "fx, fy, cx and cy."
        )
    if calibrated == frames.size:
        return matrix, turn
    accounting.remark("cameras", "scaled to the frames' size", [f"{path}, for {sizes}"])
    return resized(matrix, calibrated, frames.size), turn
