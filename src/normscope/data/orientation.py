"""The eight ways in which a file says to turn and mirror its pixels for display."""

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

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

    def axes(self) -> Array:
        """The 2x2 matrix that carries a stored direction (x, y) to the shown one."""
        signs = np.diag([-1 if self.mirrored_x else 1, -1 if self.mirrored_y else 1])
        return signs[:, ::-1] if self.transposed else signs


UPRIGHT = Orientation()
_BY_EXIF_TAG = {
    2: Orientation(False, True, False),
    3: Orientation(False, True, True),
    4: Orientation(False, False, True),
    5: Orientation(True, False, False),
    6: Orientation(True, True, False),
    7: Orientation(True, True, True),
    8: Orientation(True, False, True),
}
BY_QUARTER_TURNS = (UPRIGHT, *(_BY_EXIF_TAG[tag] for tag in (8, 3, 6)))  # Anticlockwise.


def exif_orientation(image: Image.Image) -> Orientation:
    return _BY_EXIF_TAG.get(image.getexif().get(ExifTags.Base.Orientation, 1), UPRIGHT)


def display_orientation(matrix: Array) -> Orientation:
    """FFmpeg's nine numbers show (x, y) at (a x + c y, b x + d y). This is the nearest of eight."""
    a, b, _, c, d = matrix[:5].tolist()
    if abs(b) + abs(c) > abs(a) + abs(d):
        return Orientation(True, c < 0, b < 0)
    return Orientation(False, a < 0, d < 0)
