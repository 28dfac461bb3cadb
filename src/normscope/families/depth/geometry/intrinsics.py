"""Camera matrices, and frames together with their matrix through a resize, crop or flip."""

import numpy as np

from normscope.data import accounting
from normscope.data.orientation import Orientation
from normscope.data.resizing import enlarge_by_area
from normscope.errors import UserError
from normscope.interface import Array

Size = tuple[int, int]

MIRROR = np.diag([-1.0, 1, 1, 1])
"""The motion between mirrored frames is MIRROR @ motion @ MIRROR."""


def camera_matrix(fx: float, fy: float, cx: float, cy: float) -> Array:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def parameters_of(matrix: Array) -> tuple[float, ...]:
    """fx, fy, cx and cy."""
    return tuple(matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist())


def from_field_of_view(degrees: float, size: Size) -> Array:
    """`degrees` spans the width."""
    focal = size[1] / 2 / np.tan(np.radians(degrees) / 2)
    return camera_matrix(focal, focal, (size[1] - 1) / 2, (size[0] - 1) / 2)


def require_pixels(matrix: Array, size: Size, origin: str) -> None:
    """Refuses what cannot be in pixels of frames of `size`, and remarks on what is unusual.

    A principal point far from the centre is right for cropped or rectified frames, and wrong
    if the values are for another resolution. The numbers alone do not tell which.
    """
    (fx, _, cx), (_, fy, cy) = matrix[:2]
    height, width = size
    given = f"{origin} gives fx={fx:g}, fy={fy:g}, cx={cx:g}, cy={cy:g}"
    is_a_lens = fx > 0.08 * width and 0.2 < fy / fx < 5
    is_near = abs(cx / width - 0.5) < 1 and abs(cy / height - 0.5) < 1
    if not (is_a_lens and is_near) or (0 <= cx <= 1 and 0 <= cy <= 1):
        raise UserError(
            f"{given}, but these should be in pixels of the {width}x{height} frames, with (cx, cy) "
            f"near ({width / 2:g}, {height / 2:g}). Are they fractions, millimetres, or for "
            "another resolution?"
        )
    if not (fx < 12 * width and is_centred(matrix, size)):
        accounting.remark(
            "cameras",
            "with an unusual principal point or focal length (right for cropped or rectified "
            "frames, wrong if they are for another resolution)",
            [f"where {given} for {width}x{height} frames"],
        )


def is_centred(matrix: Array, size: Size) -> bool:
    return bool(0.39 < matrix[0, 2] / size[1] < 0.61 and 0.2 < matrix[1, 2] / size[0] < 0.8)


def resized(matrix: Array, old: Size, new: Size) -> Array:
    """The image's outer edges, at -0.5 and size - 0.5, stay its edges."""
    y, x = np.divide(new, old)
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ matrix


def flipped(matrix: Array, width: int) -> Array:
    mirrored = matrix.copy()
    mirrored[0, 2] = width - 1 - matrix[0, 2]
    return mirrored


def turned(matrix: Array, size: Size, orientation: Orientation) -> Array:
    """The matrix of the shown frames, from that of the stored ones, which have `size`."""
    axes, centre = orientation.axes(), np.array([size[1] - 1, size[0] - 1]) / 2
    shown = np.eye(3)
    shown[:2, :2] = axes @ matrix[:2, :2] @ axes.T
    shown[:2, 2] = axes @ (matrix[:2, 2] - centre) + np.abs(axes) @ centre
    return shown


def zoomed(
    frames: Array, matrix: Array, scale_xy: Array, offset_xy: Array, *, flip: bool = False
) -> tuple[Array, Array]:
    """SfMLearner's augmentation of 8-bit frames [count, height, width, ...]: enlarge, then crop."""
    (height, width), (left, top) = frames.shape[1:3], offset_xy
    larger = (int(height * scale_xy[1]), int(width * scale_xy[0]))
    kept = (slice(top, top + height), slice(left, left + width))
    moved = np.array([[scale_xy[0], 0, -left], [0, scale_xy[1], -top], [0, 0, 1]]) @ matrix
    moved = flipped(moved, width) if flip else moved
    return enlarge_by_area(frames, larger, kept, mirrored=flip), moved
