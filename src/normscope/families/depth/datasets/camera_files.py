"""A camera's intrinsics as the user gives them: four numbers, or an OpenCV, ROS or COLMAP file."""

import json
import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml

from normscope.data import accounting
from normscope.data.text import read_text
from normscope.errors import UserError, some_of
from normscope.families.depth.datasets.numbers import content_lines, numbers_in, words_of
from normscope.families.depth.geometry import intrinsics as cameras
from normscope.families.depth.geometry.intrinsics import Size
from normscope.interface import Array

Intrinsics = Sequence[float] | str | Path

# In the order of their ids: how many focal lengths and how many parameters in all each one has.
_COLMAP_MODELS = {
    "SIMPLE_PINHOLE": (1, 3),
    "PINHOLE": (2, 4),
    "SIMPLE_RADIAL": (1, 4),
    "RADIAL": (1, 5),
    "OPENCV": (2, 8),
    "OPENCV_FISHEYE": (2, 8),
    "FULL_OPENCV": (2, 12),
    "FOV": (2, 5),
    "SIMPLE_RADIAL_FISHEYE": (1, 4),
    "RADIAL_FISHEYE": (1, 5),
    "THIN_PRISM_FISHEYE": (2, 12),
}
# Keys, in lower case and without marks between their words.
_MATRIX_KEYS = ("cameramatrix", "intrinsicmatrix", "intrinsics", "mtx", "k")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distcoeff", "distortion", "dist", "d")
_MALFORMED = (ElementTree.ParseError, yaml.YAMLError, ValueError, OverflowError, RecursionError)


class CameraFile(NamedTuple):
    matrix: Array  # The centre of the first pixel is at (0, 0).
    size: Size | None  # Of the images that were calibrated.
    is_distorted: bool


def matrix_for(given: Intrinsics, size: Size, origin: str) -> Array:
    """In pixels of frames of `size`. `origin` names the setting, for messages."""
    if not isinstance(given, str | Path):
        if len(given) != 4:
            raise UserError(f"data.intrinsics is {list(given)}, but should be [fx, fy, cx, cy].")
        matrix = cameras.camera_matrix(*given)
        cameras.require_pixels(matrix, size, origin)
        return matrix
    matrix, calibrated, is_distorted = read_camera(Path(given))
    if calibrated and calibrated != size:
        sizes = f"{calibrated[1]}x{calibrated[0]} images, and the frames are {size[1]}x{size[0]}"
        if abs(calibrated[0] * size[1] / (calibrated[1] * size[0]) - 1) > 0.02:
            raise UserError(
                f"{given} is for {sizes}. If they were cropped or turned, give their own "
                "fx, fy, cx and cy."
            )
        accounting.remark("cameras", "scaled to the frames' size", [f"{given}, for {sizes}"])
        matrix = cameras.resized(matrix, calibrated, size)
    if is_distorted:
        accounting.remark("cameras", "with lens distortion, which is not undone", [given])
    cameras.require_pixels(matrix, size, str(given))
    return matrix


def read_camera(path: Path) -> CameraFile:
    if path.suffix.lower() == ".bin":
        return _one_of(path, _colmap_binary(path))
    text = read_text(path).strip()
    lines = list(content_lines(path))
    if lines and re.match(r"\d+[\s,;]+[A-Za-z_]{3}", lines[0][1]):
        return _one_of(path, [_colmap_line(f"{path}, line {n}", line) for n, line in lines])
    return _opencv(path, _entries(path, text))


def _colmap_line(where: str, line: str) -> CameraFile:
    _, model, *_ = [*words_of(line), "", ""]
    if model.upper() not in _COLMAP_MODELS:
        raise UserError(
            f"{where}: the camera model is {model[:40]!r}, but should be one of: "
            f"{', '.join(_COLMAP_MODELS)}."
        )
    count = 2 + _COLMAP_MODELS[model.upper()][1]
    values = numbers_in(line.split(model, 1)[1], [count], f"{where}: a {model} camera")
    return _colmap_camera(where, model.upper(), values)


def _colmap_binary(path: Path) -> list[CameraFile]:
    accounting.use_files([path])
    try:
        with path.open("rb") as file:
            found = []
            for _ in range(struct.unpack("<Q", file.read(8))[0]):
                _, number, *size = struct.unpack("<IIQQ", file.read(24))
                model, (_, count) = list(_COLMAP_MODELS.items())[number]
                values = struct.unpack(f"<{count}d", file.read(8 * count))
                found.append(_colmap_camera(str(path), model, np.array([*size, *values], float)))
            return found
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except (struct.error, IndexError):
        raise UserError(f"{path} should be a whole cameras.bin of COLMAP's, but is not.") from None


def _colmap_camera(where: str, model: str, values: Array) -> CameraFile:
    """`values` are the width, the height and the model's parameters."""
    if not np.isfinite(values).all():
        raise UserError(f"{where}: a camera's numbers should be finite.")
    focals, (cx, cy), distortion = np.split(values[2:], np.array([0, 2]) + _COLMAP_MODELS[model][0])
    # COLMAP has the first pixel's centre at (0.5, 0.5).
    matrix = cameras.camera_matrix(focals[0], focals[-1], cx - 0.5, cy - 0.5)
    size = _size(where, values[0], values[1])
    return CameraFile(matrix, size, "FISHEYE" in model or bool(distortion.any()))


def _one_of(path: Path, found: list[CameraFile]) -> CameraFile:
    """COLMAP fits a camera to each image, unless it is told that they share one."""
    if not found:
        raise UserError(f"{path} lists no camera.")
    matrices = np.array([camera.matrix for camera in found])
    typical = np.sort(matrices, axis=0)[len(found) // 2]
    if len({camera.size for camera in found}) > 1 or not np.allclose(matrices, typical, rtol=0.05):
        raise UserError(f"{path} lists {len(found)} cameras that differ. Keep the frames' own.")
    return CameraFile(typical, found[0].size, any(camera.is_distorted for camera in found))


def _entries(path: Path, text: str) -> Mapping[Any, Any]:
    """The top level of an XML, JSON or YAML file, with its numbers as text."""
    try:
        if text.startswith("<"):
            root = ElementTree.fromstring(re.sub(r"^<\?xml.*?\?>", "", text))
            return {child.tag: child.findtext("data") or child.text for child in root}
        if text.startswith("{"):
            return json.loads(text, parse_int=str, parse_float=str)
        # OpenCV's first line and its tags are no valid YAML. This loader builds nothing but text.
        entries = yaml.load(re.sub(r"^%YAML.*", "", text), yaml.BaseLoader)
    except _MALFORMED as error:
        reason = " ".join(str(error).split())[:200]
        raise UserError(f"{path} should be a camera file, but cannot be read: {reason}") from None
    return entries if isinstance(entries, dict) else {}


def _opencv(path: Path, entries: Mapping[Any, Any]) -> CameraFile:
    named = {re.sub(r"[\W_]", "", str(key).lower()): value for key, value in entries.items()}

    def numbers(keys: Sequence[str], counts: Sequence[int]) -> Array | None:
        key = next((key for key in keys if key in named), None)
        return None if key is None else numbers_in(_as_text(named[key]), counts, f"{path}: {key}")

    values = numbers(_MATRIX_KEYS, [9])
    if values is None:
        raise UserError(
            f"{path} should be COLMAP's cameras.txt, or have OpenCV's camera_matrix, but has: "
            f"{some_of(map(str, entries), 20) or 'no keys'}."
        )
    matrix = values.reshape(3, 3)
    if not np.allclose(matrix[2], [0, 0, 1]):
        raise UserError(
            f"{path}: the camera matrix should end in 0, 0, 1, but is {values.tolist()}."
        )
    width, height = (numbers([f"image{side}", side], [1]) for side in ("width", "height"))
    size = None if width is None or height is None else _size(str(path), width[0], height[0])
    both = numbers(("imagesize", "cameraresolution", "resolution"), [2])
    if size is None and both is not None:
        size = _size(str(path), *both)
    distortion = numbers(_DISTORTION_KEYS, [0, 4, 5, 8, 12, 14])
    return CameraFile(matrix, size, distortion is not None and bool(distortion.any()))


def _as_text(value: Any) -> str:
    """From a number, a list of them or of rows, or a matrix with its `data`."""
    value = value.get("data") if isinstance(value, dict) else value
    rows = value[:20] if isinstance(value, list) else [value]
    cells = (cell for row in rows for cell in (row[:20] if isinstance(row, list) else [row]))
    return " ".join(cell if isinstance(cell, str) else "?" for cell in cells)


def _size(where: str, width: float, height: float) -> Size:
    if min(width, height) < 1:
        raise UserError(f"{where}: the images' size is {width:g}x{height:g}, but should be pixels.")
    return round(height), round(width)
