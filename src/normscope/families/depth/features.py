"""A frozen encoder's features of each snippet's middle frame, computed once."""

from collections.abc import Sequence

import numpy as np

from normscope.data.cache import digest
from normscope.data.files_as_rows import FileRows
from normscope.data.images import cached_features
from normscope.interface import Array, FrozenEncoder

Place = tuple[int, int]  # A frame's row in the pixels, and its tile in that row.


class FrameFeatures:
    """With `mirrored`, also those of each frame's mirror image."""

    def __init__(
        self, pixels: FileRows, places: Sequence[Place], encoder: FrozenEncoder, *, mirrored: bool
    ) -> None:
        sides = (False, True) if mirrored else (False,)
        views = [(*place, side) for place in dict.fromkeys(places) for side in sides]
        self._rows = {view: row for row, view in enumerate(views)}

        def image_of(row: int, tile: int, is_mirrored: bool) -> Array:
            image = pixels.take(np.array([row]))[0, tile]
            return image[:, ::-1] if is_mirrored else image

        def take(rows: Array) -> Array:
            return np.array([image_of(*views[row]) for row in rows])

        key = digest(pixels.key, views, encoder.key)
        self._features = cached_features(encoder, key, take, len(views))

    def of(self, place: Place, *, is_mirrored: bool) -> Array:
        return self._features.take(np.array([self._rows[*place, is_mirrored]]))[0]
