"""Sorting images into classes that MAML meets only now, as a folder of examples."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.errors import UserError, some_of
from normscope.families.siamese.folders import ClassFolders
from normscope.interface import Arrays, Tensors
from normscope.serving.inputs import Photo, photos_in
from normscope.serving.ops import image_spec, resize_like_pillow
from normscope.serving.outputs import ranked_fields
from normscope.serving.predictor import Example, Fields, PredictionRequest, Predictor, Size


class FewShotPredictor(Predictor):
    """The model normalises over a task's queries, and one image alone has no useful statistics.

    So the support images join each image as further queries. No image then depends on another.
    """

    takes = ("support",)

    @cached_property
    def _size(self) -> Size:
        return tuple(self.stored["batch"]["query_inputs"]["shape"][1:3])

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        shape = stored["batch"]["query_inputs"]["shape"]
        return stored["sizes"]["target"]["kind"] == "label" and shape[3:] == [3]

    def examples(self, request: PredictionRequest) -> list[Example]:
        if request.support is None:
            raise UserError(
                "This model learns its classes from examples. Name a folder with a subfolder of "
                "images for each class, by --support, or support= in Python."
            )
        names, support = self._support(request.support, request)
        return [
            Example(photo.name, {"image": photo.label}, partial(self._load, support, photo), names)
            for photo in photos_in(request.sources, request)
        ]

    def signature(self) -> dict[str, Any]:
        return {
            "support_images": tf.TensorSpec([None, None, None, None, 3], tf.uint8),
            "support_labels": tf.TensorSpec([None, None], tf.int32),
            "image": image_spec(),
        }

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        def preprocess(raw: Tensors) -> Tensors:
            support = resize_like_pillow(raw["support_images"], self._size)
            image = resize_like_pillow(raw["image"], self._size)
            return {
                "support_inputs": support,
                "support_targets": raw["support_labels"],
                "query_inputs": tf.concat([support, image[:, None]], axis=1),
            }

        return preprocess

    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        logits = outputs["prediction"][:, -1]
        return {"probabilities": tf.nn.softmax(logits), "logits": logits}

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        """With fewer classes than the model has room for, theirs are scaled to sum to 1."""
        names = example.context
        odds = np.exp(values["logits"][: len(names)] - values["logits"][: len(names)].max())
        order = np.argsort(-odds)[: self.top]
        return ranked_fields("class", [names[n] for n in order], odds[order] / odds.sum())

    def _support(self, folder: Path, request: PredictionRequest) -> tuple[list[str], Arrays]:
        if not folder.exists():
            raise UserError(f"--support is {folder}, which does not exist.")
        classes = ClassFolders({"train": folder}).classes("train")
        ways = self.stored["sizes"]["target"]["shape"][-1]
        if len(classes) > ways:
            raise UserError(
                f"{folder} has {len(classes)} classes ({some_of(classes)}), but the run has room "
                f"for data.ways={ways}."
            )
        photos = [photos_in(paths, request) for paths in classes.values()]
        return list(classes), {
            "support_inputs": np.array([p.pixels(self._size) for each in photos for p in each]),
            "support_targets": np.arange(len(photos), dtype=np.int32).repeat([*map(len, photos)]),
        }

    def _load(self, support: Arrays, photo: Photo) -> Arrays:
        queries = np.concatenate([support["support_inputs"], [photo.pixels(self._size)]])
        return support | {"query_inputs": queries}
