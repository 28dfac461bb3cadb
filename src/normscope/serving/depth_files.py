"""A predicted depth map as files."""

import numpy as np
from PIL import Image

from normscope.data.pictures import coloured
from normscope.interface import Array
from normscope.serving.predictor import Files, Size, png_bytes

UNITS = 512  # PNG values per unit of depth, as in Taskonomy.

_VERTEX = np.dtype([("position", "<f4", 3), ("colour", "u1", 3)])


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
    rows, columns = np.indices(depth.shape)
    rays = np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ np.linalg.inv(intrinsics).T
    vertices = np.empty(depth.size, _VERTEX)
    vertices["position"] = (rays * depth[..., None]).reshape(-1, 3)
    vertices["colour"] = image.reshape(-1, 3)
    header = [
        *("ply", "format binary_little_endian 1.0", f"element vertex {depth.size}"),
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "end_header\n",
    ]
    return "\n".join(header).encode() + vertices.tobytes()
