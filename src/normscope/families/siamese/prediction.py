"""Each image's embedding, and which of the other images are most like it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from normscope.data.csv_output import csv_of_predictions
from normscope.families.taskonomy.prediction import input_size
from normscope.interface import Arrays, Tensors
from normscope.serving.inputs import Photo, photos_in
from normscope.serving.ops import image_spec, resize_like_pillow
from normscope.serving.outputs import npy_bytes
from normscope.serving.predictor import Example, Files, PredictionRequest, Predictor


class EmbeddingPredictor(Predictor):
    kept_values = ("embedding",)

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        return "identities" in stored["batch"]

    def examples(self, request: PredictionRequest) -> list[Example]:
        photos = photos_in(request.sources, request)
        return [Example(p.name, {"image": p.label}, partial(self._load, p)) for p in photos]

    def signature(self) -> dict[str, Any]:
        return {"image": image_spec()}

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        size = input_size(self.data, self.stored)
        return lambda raw: {"images": resize_like_pillow(raw["image"], size)[:, None]}

    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        return {"embedding": outputs["embeddings"][:, 0]}

    def closing_files(self, examples: Sequence[Example], values: Sequence[Arrays]) -> Files:
        embeddings = np.array([own["embedding"] for own in values])
        rows: list[list[str | float]] = [["image", "rank", "other", "similarity"]]
        for index, example in enumerate(examples):
            cosines = embeddings @ embeddings[index]  # They have unit length.
            others = np.argsort(-cosines, kind="stable")[: self.top + 1]
            for rank, other in enumerate(others[others != index][: self.top], start=1):
                names = example.fields["image"], examples[other].fields["image"]
                rows.append([names[0], rank, names[1], float(cosines[other])])
        return {
            "embeddings.npy": npy_bytes(embeddings),
            "similarities.csv": csv_of_predictions(rows),
        }

    def _load(self, photo: Photo) -> Arrays:
        """One tower is enough, since each embeds its image by itself."""
        return {"images": photo.pixels(input_size(self.data, self.stored))[None]}
