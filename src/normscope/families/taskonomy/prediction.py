"""Classes, vectors and dense maps for images. The images are taken as they are, unaltered."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from normscope.data.images import image_size_of
from normscope.data.pictures import coloured, label_colours, png_bytes
from normscope.errors import UserError
from normscope.families.taskonomy import colour_ops, maps, metrics
from normscope.families.taskonomy.pictures import colorized, principal_colours
from normscope.families.taskonomy.tasks import ViewTask
from normscope.interface import Array, Arrays, Tensors
from normscope.serving.inputs import Photo, photos_in
from normscope.serving.ops import image_spec, ranked, resize_like_pillow
from normscope.serving.outputs import depth_files, npy_bytes, ranked_fields
from normscope.serving.predictor import Example, Fields, Files, PredictionRequest, Predictor

_POSE_PARTS = (*(f"rotation_{a}" for a in "xyz"), *(f"translation_{a}" for a in "xyz"))
_POSE_PAIRS = {6: [""], 18: ["_12", "_13", "_23"]}


class TaskPredictor(Predictor):
    """A task of n images gets every n consecutive ones."""

    task: ViewTask

    def __init__(
        self, data: Mapping[str, Any], stored: Mapping[str, Any], top: int, task: ViewTask
    ) -> None:
        super().__init__(data, stored, top, task)
        self._count = task.sees.count
        self._key, self._size = "image" if self._count == 1 else "images", input_size(data, stored)
        self._target = stored["sizes"]["target"]

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        return isinstance(task, ViewTask)

    def examples(self, request: PredictionRequest) -> list[Example]:
        photos, count = photos_in(request.sources, request), self._count
        if len(photos) < count:
            raise UserError(
                f"data.task={self.data['task']} takes {count} images at a time, but got "
                f"{len(photos)}."
            )
        columns = ["image"] if count == 1 else [f"image_{n + 1}" for n in range(count)]
        return [
            Example(
                group[0].name,
                {column: photo.label for column, photo in zip(columns, group, strict=True)},
                partial(self._load, group),
                group[0],
            )
            for group in (photos[start : start + count] for start in range(len(photos) - count + 1))
        ]

    def signature(self) -> dict[str, Any]:
        return {self._key: image_spec() if self._count == 1 else image_spec(self._count)}

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        return lambda raw: {self._key: resize_like_pillow(raw[self._key], self._size)}

    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        prediction, kind = outputs["prediction"], self.task.target.kind
        if kind in ("label", "distribution"):
            classes, probabilities = ranked(prediction, self._class_names(), self.top)
            return {"classes": classes, "probabilities": probabilities, "logits": prediction}
        if kind == "label_map":
            return {"labels": tf.argmax(prediction, -1, tf.int32), "logits": prediction}
        if kind == "colours":
            return {"ab": colour_ops.mean_colours(prediction)}
        published = self.task.target.scale
        if published:  # An imported run has no scale of its own.
            mean, std = (
                np.resize(self._target.get(key, values), prediction.shape[-1]).astype(np.float32)
                for key, values in published._asdict().items()
            )
            prediction = prediction * std + mean
        if self.task.metric is metrics.DEPTH:
            logarithm = tf.clip_by_value(prediction[..., 0], 0, 2) * maps.LOG_RANGE
            return {"depth": tf.math.expm1(logarithm) / maps.UNITS_PER_METRE}
        return {"vector" if kind == "vector" else "map": prediction}

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        if "classes" in values:
            return ranked_fields("class", values["classes"], values["probabilities"])
        if "depth" in values:
            return {"median_depth": float(np.median(values["depth"]))}
        vector = values["vector"].tolist() if "vector" in values else []
        names = [f"value_{index}" for index in range(len(vector))]
        if self.task.metric is metrics.POSES and len(vector) in _POSE_PAIRS:
            names = [part + pair for pair in _POSE_PAIRS[len(vector)] for part in _POSE_PARTS]
        return dict(zip(names, vector, strict=True))

    def files(self, example: Example, values: Mapping[str, Any]) -> Files:
        size = example.context.size
        if "depth" in values:
            return depth_files(values["depth"], size)
        if "ab" in values:
            photo = colorized(example.context.pixels(size), np.nan_to_num(values["ab"]))
            return {".npy": npy_bytes(values["ab"]), ".colour.png": png_bytes(photo)}
        if "labels" in values:
            labels = values["labels"]
            kind = np.uint8 if values["logits"].shape[-1] <= 256 else np.uint16
            return {
                ".labels.png": _png_of(labels.astype(kind), size, Image.Resampling.NEAREST),
                ".colour.png": _png_of(label_colours(labels), size, Image.Resampling.NEAREST),
            }
        if "map" not in values:
            return {}
        picture = _png_of(_picture(np.nan_to_num(values["map"])), size, Image.Resampling.BILINEAR)
        return {".npy": npy_bytes(values["map"]), ".colour.png": picture}

    def _load(self, photos: Sequence[Photo]) -> Arrays:
        images = np.array([photo.pixels(self._size) for photo in photos])
        return {self._key: images[0] if self._count == 1 else images}

    def _class_names(self) -> list[str]:
        if self.task.metric is metrics.MATCH:
            return ["different", "same"]
        count, names = self._target["shape"][0], self.stored["assets"].get("classes", [])
        return names if self._count == 1 and len(names) == count else list(map(str, range(count)))


def input_size(data: Mapping[str, Any], stored: Mapping[str, Any]) -> tuple[int, int]:
    """A transfer's batches hold representations, so there only the config knows."""
    layout = stored["batch"].get("image") or stored["batch"].get("images")
    return image_size_of(layout["shape"][-3:-1] if layout else data["image_size"])


def _picture(values: Array) -> Array:
    if values.shape[-1] > 3:
        return principal_colours(values)
    if values.shape[-1] == 3:
        return (127.5 * (values.clip(-1, 1) + 1)).astype(np.uint8)
    return coloured(values[..., 0], values[..., 0].min(), values[..., 0].max())


def _png_of(pixels: Array, size: tuple[int, int], resampling: Image.Resampling) -> bytes:
    return png_bytes(Image.fromarray(pixels).resize(size[::-1], resampling))
