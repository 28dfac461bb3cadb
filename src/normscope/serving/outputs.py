"""Predicted values as columns of the table, and as files."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from normscope.data.pictures import coloured, png_bytes
from normscope.interface import Array
from normscope.serving.predictor import Fields, Files, Size

MOST_COLUMNS = 16  # A value with more numbers goes into a file, not into the table.
UNITS = 512  # PNG values per unit of depth, as in Taskonomy.

_VERTEX = np.dtype([("position", "<f4", 3), ("colour", "u1", 3)])


def npy_bytes(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def small_as_fields(values: Mapping[str, Any]) -> Fields:
    return {
        f"{name}_{index}" if np.size(value) > 1 else name: number
        for name, value in values.items()
        if np.size(value) <= MOST_COLUMNS
        for index, number in enumerate(np.ravel(value).tolist())
    }


def large_as_files(values: Mapping[str, Any]) -> Files:
    return {f".{k}.npy": npy_bytes(v) for k, v in values.items() if np.size(v) > MOST_COLUMNS}


def ranked_fields(what: str, names: Sequence[str], probabilities: Array) -> Fields:
    fields: Fields = {}
    for rank, (name, probability) in enumerate(zip(names, probabilities, strict=True), start=1):
        ending = "" if rank == 1 else f"_{rank}"
        fields |= {f"{what}{ending}": name, f"probability{ending}": float(probability)}
    return fields


def depth_files(depth: Array, size: Size) -> Files:
    """`depth` [height, width] as a 16-bit PNG and as a picture, both at the input's `size`."""
    finite = np.nan_to_num(depth, posinf=0).astype(np.float32)
    large = np.asarray(Image.fromarray(finite).resize(size[::-1], Image.Resampling.BILINEAR))
    nearness = 1 / np.maximum(finite, 1 / UNITS)
    picture = Image.fromarray(coloured(nearness, *np.percentile(nearness, [0, 98])))
    return {
        ".depth.png": png_bytes(np.rint(large * UNITS).clip(0, 65535).astype(np.uint16)),
        ".colour.png": png_bytes(picture.resize(size[::-1], Image.Resampling.BILINEAR)),
    }


def point_cloud(depth: Array, image: Array, intrinsics: Array) -> bytes:
    """Binary PLY with a point per pixel: x right, y down, z forward."""
    return ply_bytes(points_of(depth, intrinsics), image.reshape(-1, 3))


def points_of(depth: Array, intrinsics: Array) -> Array:
    """[pixels, 3], in the camera's frame."""
    rows, columns = np.indices(depth.shape)
    rays = np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ np.linalg.inv(intrinsics).T
    return np.asarray((rays * depth[..., None]).reshape(-1, 3))


def ply_bytes(points: Array, colours: Array) -> bytes:
    vertices = np.empty(len(points), _VERTEX)
    vertices["position"], vertices["colour"] = points, colours
    header = [
        *("ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"),
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "end_header\n",
    ]
    return "\n".join(header).encode() + vertices.tobytes()
