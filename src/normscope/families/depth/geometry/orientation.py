"""The eight ways in which a file says to turn and mirror its pixels for display."""

from typing import NamedTuple

import numpy as np

from normscope.interface import Array


class Orientation(NamedTuple):
    """From stored to shown: the axes are swapped first, and then mirrored."""

    transposed: bool = False
    mirrored_x: bool = False
    mirrored_y: bool = False

    def of_image(self, image: Array) -> Array:
        image = image.swapaxes(0, 1) if self.transposed else image
        return image[:: -1 if self.mirrored_y else 1, :: -1 if self.mirrored_x else 1]

    def of_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self.transposed else size

    def of_camera(self, matrix: Array, size: tuple[int, int]) -> Array:
        """The matrix of the shown frames, from that of the stored ones, which have `size`."""
        axes, centre = self.axes(), np.array([size[1] - 1, size[0] - 1]) / 2
        turned = np.eye(3)
        turned[:2, :2] = axes @ matrix[:2, :2] @ axes.T
        turned[:2, 2] = axes @ (matrix[:2, 2] - centre) + np.abs(axes) @ centre
        return turned

    def axes(self) -> Array:
        """The 2x2 matrix that carries a stored direction (x, y) to the shown one."""
        signs = np.diag([-1 if self.mirrored_x else 1, -1 if self.mirrored_y else 1])
        return signs[:, ::-1] if self.transposed else signs


UPRIGHT = Orientation()
BY_EXIF_TAG = {
    2: Orientation(False, True, False),
    3: Orientation(False, True, True),
    4: Orientation(False, False, True),
    5: Orientation(True, False, False),
    6: Orientation(True, True, False),
    7: Orientation(True, True, True),
    8: Orientation(True, False, True),
}
BY_QUARTER_TURNS = (UPRIGHT, BY_EXIF_TAG[8], BY_EXIF_TAG[3], BY_EXIF_TAG[6])  # Anticlockwise.


def of_display_matrix(matrix: Array) -> Orientation:
    """FFmpeg's nine numbers show (x, y) at (a x + c y, b x + d y). This is the nearest of eight."""
    a, b, _, c, d = matrix[:5].tolist()
    if abs(b) + abs(c) > abs(a) + abs(d):
        return Orientation(True, c < 0, b < 0)
    return Orientation(False, a < 0, d < 0)
