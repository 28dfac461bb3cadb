"""Reading COLMAP's cameras.txt and cameras.bin."""

import struct
from pathlib import Path

import numpy as np

from normscope.data import accounting
from normscope.data.folders import contents
from normscope.errors import UserError
from normscope.families.depth.datasets.calibration import Calibration, checked_size, lens_of
from normscope.families.depth.datasets.numbers import numbers_in, words_of
from normscope.families.depth.geometry.intrinsics import camera_matrix
from normscope.interface import Array

# In the order of their ids: how many focal lengths and parameters in all each has, and its lens.
_MODELS = {
    "SIMPLE_PINHOLE": (1, 3, "radtan"),
    "PINHOLE": (2, 4, "radtan"),
    "SIMPLE_RADIAL": (1, 4, "radtan"),
    "RADIAL": (1, 5, "radtan"),
    "OPENCV": (2, 8, "radtan"),
    "OPENCV_FISHEYE": (2, 8, "equidistant"),
    "FULL_OPENCV": (2, 12, "radtan"),
    "FOV": (2, 5, "fov"),
    "SIMPLE_RADIAL_FISHEYE": (1, 4, "equidistant"),
    "RADIAL_FISHEYE": (1, 5, "equidistant"),
    "THIN_PRISM_FISHEYE": (2, 12, "thin_prism_fisheye"),
    "RAD_TAN_THIN_PRISM_FISHEYE": (2, 16, "fisheye624"),
    "SIMPLE_DIVISION": (1, 4, "division"),
    "DIVISION": (2, 5, "division"),
    "SIMPLE_FISHEYE": (1, 3, "equidistant"),
    "FISHEYE": (2, 4, "equidistant"),
    "EUCM": (2, 6, "eucm"),
}
_PLACES = (".", "0", "sparse", "sparse/0")


def file_in(folder: Path) -> Path:
    for place in _PLACES:
        for name in ("cameras.bin", "cameras.txt"):  # In COLMAP's own order of preference.
            if (folder / place / name).is_file():
                return folder / place / name
    raise UserError(
        f"{folder} should be a camera file, or hold COLMAP's cameras.bin or cameras.txt, but has: "
        f"{contents(folder)}."
    )


def camera_in_line(where: str, line: str) -> Calibration:
    _, model, *_ = [*words_of(line), "", ""]
    if model.upper() not in _MODELS:
        raise UserError(
            f"{where}: the camera model is {model[:40]!r}, but should be one of: "
            f"{', '.join(_MODELS)}."
        )
    count = 2 + _MODELS[model.upper()][1]
    values = numbers_in(line.split(model, 1)[1], [count], f"{where}: a {model} camera")
    return _camera(where, model.upper(), values)


def read_binary(path: Path) -> list[Calibration]:
    accounting.use_files([path])
    try:
        with path.open("rb") as file:
            found = []
            for _ in range(struct.unpack("<Q", file.read(8))[0]):
                _, number, *size = struct.unpack("<IIQQ", file.read(24))
                if number >= len(_MODELS):
                    raise UserError(
                        f"{path}: the camera model has the id {number}, but should be one of the "
                        f"first {len(_MODELS)}: {', '.join(_MODELS)}."
                    )
                model, (_, count, _) = list(_MODELS.items())[number]
                values = struct.unpack(f"<{count}d", file.read(8 * count))
                found.append(_camera(str(path), model, np.array([*size, *values], float)))
            return found
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except struct.error:
        raise UserError(f"{path} should be a whole cameras.bin of COLMAP's, but is not.") from None


def _camera(where: str, model: str, values: Array) -> Calibration:
    """`values` are the width, the height and the model's parameters."""
    if not np.isfinite(values).all():
        raise UserError(f"{where}: a camera's numbers should be finite.")
    count, _, lens = _MODELS[model]
    focals, (cx, cy), distortion = np.split(values[2:], [count, count + 2])
    # COLMAP has the first pixel's centre at (0.5, 0.5).
    matrix = camera_matrix(focals[0], focals[-1], cx - 0.5, cy - 0.5)
    return Calibration(matrix, checked_size(where, values[0], values[1]), lens_of(lens, distortion))
