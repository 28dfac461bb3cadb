"""Reading the camera files of OpenCV, ROS, Kalibr, ORB-SLAM and COLMAP."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from normscope.data.text import read_text
from normscope.errors import UserError, some_of
from normscope.families.depth.datasets import colmap
from normscope.families.depth.datasets.calibration import Calibration, checked_size, lens_of
from normscope.families.depth.datasets.numbers import content_lines, numbers_in
from normscope.families.depth.geometry.intrinsics import Size, camera_matrix
from normscope.interface import Array

# Keys and names, in lower case and without marks between their words.
_MATRIX_KEYS = ("cameramatrix", "intrinsicmatrix", "intrinsics", "mtx", "k")
_DISTORTION_KEYS = (
    *("distortioncoefficients", "distortioncoeffs", "distortioncoefs", "distortionparameters"),
    *("distcoefficients", "distcoeffs", "distcoeff", "distcoefs", "distcoef"),
    *("distortion", "dist", "d"),
)
_MODEL_KEYS = ("distortionmodel", "distortiontype", "cameramodel", "type", "model")
_LENS_NAMES = {
    **dict.fromkeys(("plumbbob", "rationalpolynomial", "radialtangential", "opencv"), "radtan"),
    **dict.fromkeys(("brownconrady", "perspective", "rectified", "none"), "radtan"),
    **dict.fromkeys(("equi", "fisheye", "opencvfisheye", "kb4"), "equidistant"),
    **dict.fromkeys(("kannalabrandt", "kannalabrandt4", "kannalabrandt8"), "equidistant"),
}
_KALIBR_EXTRAS = {"omni": 1, "eucm": 2, "ds": 2}  # Numbers before fx in its `intrinsics`.
_MALFORMED = (ElementTree.ParseError, yaml.YAMLError, ValueError, OverflowError, RecursionError)


def read_cameras(path: Path) -> list[Calibration]:
    """`path` may also be the folder of a COLMAP model or project."""
    path = colmap.file_in(path) if path.is_dir() else path
    found = colmap.read_binary(path) if path.suffix.lower() == ".bin" else _text_cameras(path)
    if not found:
        raise UserError(f"{path} lists no camera.")
    return found


def _text_cameras(path: Path) -> list[Calibration]:
    text, lines = read_text(path).strip(), list(content_lines(path))
    if lines and re.match(r"\d+[\s,;]+[A-Za-z_]{3}", lines[0][1]):
        return [colmap.camera_in_line(f"{path}, line {number}", line) for number, line in lines]
    entries = _Entries(str(path), _top_level(path, text))
    if "leftk" in entries:  # ORB-SLAM 2 rectifies these frames itself, into those of `Camera`.
        rig = [name for name in ("left", "right") if f"{name}k" in entries]
    else:
        rig = [key for key in entries if re.fullmatch(r"cam\d+", key)]  # Kalibr.
    if rig:
        return [_calibration(entries.below(name))._replace(name=name) for name in sorted(rig)]
    rig = [name for name in ("camera", "camera1", "camera2") if f"{name}fx" in entries]  # ORB-SLAM.
    shared = entries.below("camera")
    found = [_calibration(entries.below(name, shared))._replace(name=name) for name in rig]
    return found or [_calibration(entries)]


def _top_level(path: Path, text: str) -> Mapping[Any, Any]:
    """The top level of an XML, JSON or YAML file, with its numbers as text."""
    try:
        if text.startswith("<"):
            root = ElementTree.fromstring(re.sub(r"^<\?xml.*?\?>", "", text))
            return {child.tag: child.findtext("data") or child.text for child in root}
        if text.startswith("{"):
            return json.loads(text, parse_int=str, parse_float=str)
        # OpenCV's first line, its tags, its tabs and its `key:value` are no valid YAML.
        text = re.sub(r"(?m)^%YAML.*", "", text).expandtabs(4)
        text = re.sub(r"(?m)^( *[\w.]+:)(?=\S)", r"\1 ", text)
        entries = yaml.load(text, yaml.BaseLoader)  # This loader builds nothing but text.
    except _MALFORMED as error:
        reason = " ".join(str(error).split())[:200]
        raise UserError(f"{path} should be a camera file, but cannot be read: {reason}") from None
    return entries if isinstance(entries, dict) else {}


class _Entries(dict[str, Any]):
    """By keys in lower case and without marks between their words."""

    def __init__(self, where: str, given: Mapping[Any, Any]) -> None:
        super().__init__((_plain(key), value) for key, value in given.items())
        self.where, self.spelled = where, list(map(str, given))

    def below(self, name: str, shared: Mapping[str, Any] | None = None) -> "_Entries":
        """The mapping under `name`, or the keys that start with it, as in `Camera.fx`."""
        own = self.get(name)
        if not isinstance(own, dict):
            own = {key.removeprefix(name): self[key] for key in self if key.startswith(name)}
        return _Entries(f"{self.where}: {name}", {**(shared or {}), **own})

    def numbers(self, keys: Sequence[str], counts: Sequence[int]) -> Array | None:
        """Under the first of the `keys` that is there."""
        key = next((key for key in keys if key in self), None)
        return (
            None if key is None else numbers_in(_as_text(self[key]), counts, f"{self.where}: {key}")
        )

    def each(self, *keys: str) -> Array:
        """A number for every key, and 0 for a missing one."""
        found = (self.numbers([key], [1]) for key in keys)
        return np.array([0 if value is None else value[0] for value in found], float)


def _calibration(entries: _Entries) -> Calibration:
    projection = _plain(entries.get("cameramodel", "pinhole"))
    extras = _KALIBR_EXTRAS.get(projection, 0)
    values = entries.numbers(_MATRIX_KEYS, [4 + extras] if extras else [9, 4])
    if values is None and entries.keys() >= {"fx", "fy", "cx", "cy"}:
        values, extras = entries.each("fx", "fy", "cx", "cy"), 0
    if values is None:
        raise UserError(
            f"{entries.where} should be COLMAP's cameras.txt, or have Kalibr's cam0, ORB-SLAM's "
            "Camera.fx, fy, cx and cy, or OpenCV's camera_matrix, but has: "
            f"{some_of(entries.spelled, 20) or 'no keys'}."
        )
    matrix = values.reshape(3, 3) if len(values) == 9 else camera_matrix(*values[extras:])
    if not np.allclose(matrix[2], [0, 0, 1]):
        raise UserError(
            f"{entries.where}: the camera matrix should end in 0, 0, 1, but is {values.tolist()}."
        )
    model, coefficients = _distortion(entries)
    if extras or "xi" in entries:  # OpenCV's omnidir module has a key for it.
        first = values[:extras] if extras else entries.each("xi")
        is_plain = model in ("", "radtan")
        model = (projection if extras else "omni") + ("" if is_plain else f" with {model}")
        coefficients = np.append(first, coefficients)
    return Calibration(matrix, _calibrated_size(entries), lens_of(model, coefficients))


def _distortion(entries: _Entries) -> tuple[str, Array]:
    """The lens model, which is empty if the file leaves it open, and its coefficients."""
    names = (_plain(entries[key]) for key in _MODEL_KEYS if key in entries)
    # A `camera_model` of pinhole is the projection, whatever the distortion.
    others = (name for name in names if name not in ("", "pinhole", *_KALIBR_EXTRAS))
    model = next((_LENS_NAMES.get(name, name) for name in others), "")
    if any(_plain(entries.get(key)) in ("1", "true") for key in ("fisheyemodel", "fisheye")):
        model = "equidistant"
    listed = entries.numbers(_DISTORTION_KEYS, [0, 1, 2, 4, 5, 8, 12, 14])
    if listed is not None:
        # OpenCV's fisheye has four. Its ordinary lens has five or more, but may have four too.
        is_ordinary = len(listed) != 4 or "fisheyemodel" in entries
        return model or ("radtan" if is_ordinary else ""), listed
    _refuse_unread_distortion(entries)
    if model == "equidistant" or (not model and "k4" in entries and "p1" not in entries):
        return "equidistant", entries.each("k1", "k2", "k3", "k4")
    return model or "radtan", entries.each("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")


def _refuse_unread_distortion(entries: _Entries) -> None:
    """Under a key that we do not know, it would leave the lens to be taken for a pinhole."""
    for key, value in entries.items():
        is_named_so = re.search("dist(?!ance)|coef", key) and key not in _MODEL_KEYS
        if is_named_so and re.search("[1-9]", _as_text(value)):
            raise UserError(
                f"{entries.where} has the key {key}, which is not read. Give the lens' "
                "distortion as distortion_coefficients, in OpenCV's order k1, k2, p1, p2, k3."
            )


def _calibrated_size(entries: _Entries) -> Size | None:
    width = entries.numbers(["imagewidth", "width", "cols"], [1])
    height = entries.numbers(["imageheight", "height", "rows"], [1])
    if width is not None and height is not None:
        return checked_size(entries.where, width[0], height[0])
    both = entries.numbers(("imagesize", "cameraresolution", "resolution", "dim"), [2])
    return None if both is None else checked_size(entries.where, *both)


def _plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name).lower()) if isinstance(name, str | int) else ""


def _as_text(value: Any) -> str:
    """From a number, a list of them or of rows, or a matrix with its `data`."""
    value = value.get("data") if isinstance(value, dict) else value
    rows = value[:20] if isinstance(value, list) else [value]
    cells = (cell for row in rows for cell in (row[:20] if isinstance(row, list) else [row]))
    return " ".join(cell if isinstance(cell, str) else "?" for cell in cells)
