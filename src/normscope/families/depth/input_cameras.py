"""The camera that `predict` and `export` assume for an input: the user's, or else the run's."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.data import accounting
from normscope.errors import UserError
from normscope.families.depth.datasets.cameras import Camera, Framing, camera_for, has_distortion
from normscope.families.depth.geometry.intrinsics import Size, from_field_of_view, resized
from normscope.families.depth.geometry.undistortion import Undistortion, bilinear_taps, oversampled
from normscope.interface import Array, Tensor
from normscope.serving.ops import resize_like_pillow
from normscope.serving.predictor import PredictionRequest

log = logging.getLogger(__name__)

_ASSUMED_DEGREES = 60.0
_ALIKE = 0.02  # Frames whose proportions differ by less may be from the run's own camera.


class InputCameras:
    """`own` is the camera in the run's `sizes`, if it has one. All matrices are for `size`."""

    def __init__(self, data: Mapping[str, Any], own: Mapping[str, Any] | None, size: Size) -> None:
        self._own, self._size, self._undistort = own or {}, size, data.get("undistort", True)
        lens = self._own.get("undistortion")
        self._own_lens = Undistortion.from_json(lens) if lens else None
        self._own_degrees = data.get("field_of_view")
        if own:
            self._own_degrees = self.degrees_of(np.array(own["intrinsics"]))

    def degrees_of(self, matrix: Array) -> float:
        """The field of view across the image."""
        return float(np.degrees(2 * np.arctan(self._size[1] / 2 / matrix[0, 0])))

    def check(self, request: PredictionRequest) -> None:
        is_whole = isinstance(request.intrinsics, Path) or len(request.intrinsics) == 4
        if request.intrinsics and (not is_whole or request.field_of_view):
            raise UserError(
                "--intrinsics should be fx,fy,cx,cy or a camera file, and come without "
                "--field-of-view."
            )
        if request.field_of_view is not None and not 5 <= request.field_of_view <= 160:
            raise UserError(f"--field-of-view is {request.field_of_view}, but should be 5 to 160.")
        if not (request.intrinsics or request.field_of_view):
            log.info(
                "The point clouds assume %s%.3g degrees across the image. See --field-of-view.",
                "the run's own camera, with " if self._own_degrees else "",
                self._own_degrees or _ASSUMED_DEGREES,
            )

    def may_distort(self, request: PredictionRequest) -> bool:
        """Known before a video is decoded, unlike its framing."""
        if request.intrinsics or request.field_of_view:
            return self._undistort and has_distortion(request.intrinsics)
        return self._own_lens is not None

    def of(self, request: PredictionRequest, framing: Framing) -> Camera:
        if request.intrinsics:
            matrix, lens = camera_for(
                request.intrinsics, framing, "--intrinsics", undistort=self._undistort
            )
            return Camera(resized(matrix, framing.size, self._size), lens)
        if self._own and not request.field_of_view:
            is_alike, lens = self._is_alike(*framing.size), self._own_lens
            if lens:
                text = "undistorted with the lens of the run's own camera (see --intrinsics)"
                if not is_alike:
                    text = "taken for undistorted, since the run's own lens has other proportions"
                accounting.remark("inputs", text, [framing.source or "an array"])
            if is_alike:
                matrix = lens.intrinsics(self._size) if lens else np.array(self._own["intrinsics"])
                return Camera(matrix, lens)
        degrees = request.field_of_view or self._own_degrees or _ASSUMED_DEGREES
        matrix = from_field_of_view(degrees, framing.shown)
        return Camera(resized(matrix, framing.shown, self._size))

    def as_pinhole(self, images: Tensor) -> Tensor:
        """`undistortion.as_pinhole` in TensorFlow, with the run's own camera."""
        only_resized = partial(resize_like_pillow, images, self._size)
        if self._own_lens is None:
            return only_resized()
        size = oversampled(self._size)
        rows, shares = bilinear_taps(self._own_lens, size)

        def undistorted() -> Tensor:
            large = tf.cast(resize_like_pillow(images, size), tf.float32)
            flat = tf.reshape(large, [-1, *images.shape[1:-3], size[0] * size[1], 3])
            mixed = tf.gather(flat, rows, axis=flat.shape.rank - 2) * shares
            return tf.cast(tf.round(tf.reduce_sum(mixed, axis=-4)), tf.uint8)

        height, width = tf.unstack(tf.cast(tf.shape(images)[-3:-1], tf.float32))
        return tf.cond(self._is_alike(height, width), undistorted, only_resized)

    def _is_alike(self, height: Any, width: Any) -> Any:
        """Takes numbers or tensors."""
        return abs(self._own["aspect"] * height / width - 1) < _ALIKE
