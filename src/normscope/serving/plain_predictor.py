"""Prediction for a model outside the built-in families: its own inputs in, its own outputs out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from normscope.data.array_file import ArrayFile
from normscope.data.strings import as_dtype
from normscope.errors import UserError, some_of
from normscope.interface import Array, Arrays, Tensors
from normscope.patterns import is_taken
from normscope.serving.inputs import (
    Photo,
    as_rows,
    examples_by_row,
    files_in,
    is_one_text,
    lines_of,
    photos_in,
)
from normscope.serving.ops import image_spec, resize_like_pillow
from normscope.serving.outputs import large_as_files, small_as_fields
from normscope.serving.predictor import Example, Fields, Files, PredictionRequest, Predictor


class PlainPredictor(Predictor):
    """Takes image files for a lone 8-bit `image`, or else .npz batches, and .txt for one text."""

    def __init__(
        self, data: Mapping[str, Any], stored: Mapping[str, Any], top: int, takes: Sequence[str]
    ) -> None:
        super().__init__(data, stored, top)
        self._layout = {k: v for k, v in stored["batch"].items() if is_taken(k, takes) or not takes}
        image = self._layout.get("image", {"dtype": None})
        is_rgb = image["dtype"] == "uint8" and image["shape"][2:] == [3]
        self._size = tuple(image["shape"][:2]) if is_rgb and len(self._layout) == 1 else None
        self._takes_lines = is_one_text(self._layout.values())

    def examples(self, request: PredictionRequest) -> list[Example]:
        if self._size:
            photos = photos_in(request.sources, request)
            return [Example(p.name, {"image": p.label}, partial(self._load, p)) for p in photos]
        examples = []
        for number, source in enumerate(request.sources):
            if isinstance(source, Path):
                for path in files_in(source, [".npz", *[".txt"] * self._takes_lines]):
                    examples += examples_by_row(self._read(path), path.stem, {"file": str(path)})
            else:
                examples += examples_by_row(self._as_batch(source), f"array{number}", {})
        return examples

    def signature(self) -> dict[str, Any]:
        if self._size:
            return {"image": image_spec()}
        return {k: tf.TensorSpec([None, *v["shape"]], v["dtype"]) for k, v in self._layout.items()}

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        size = self._size
        return lambda raw: {"image": resize_like_pillow(raw["image"], size)} if size else raw

    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        return outputs

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        return small_as_fields(values)

    def files(self, example: Example, values: Mapping[str, Any]) -> Files:
        return large_as_files(values)

    def _load(self, photo: Photo) -> Arrays:
        assert self._size is not None
        return {"image": photo.pixels(self._size)}

    def _as_batch(self, array: Array) -> Arrays:
        (key, layout), *others = self._layout.items()
        if others:
            raise UserError(
                f"This model takes {some_of(self._layout)}: give an .npz file, or call it."
            )
        if self._takes_lines and array.ndim == 1:
            array = array.reshape(len(array), *layout["shape"])
        try:
            return {key: as_dtype(as_rows(array, layout["shape"], "An array"), layout["dtype"])}
        except (TypeError, ValueError) as error:
            raise UserError(f"The model's {key} has the type {layout['dtype']}: {error}.") from None

    def _read(self, path: Path) -> Arrays:
        if self._takes_lines and path.suffix.lower() == ".txt":
            return self._as_batch(lines_of(path))
        wanted = some_of(f"{key} {v['shape']}" for key, v in self._layout.items())
        wanted = f"an .npz file with rows of {wanted}"
        if self._takes_lines:
            wanted += ", or a .txt file with a text in each line (in Python, give a list of texts)"
        file = ArrayFile(path, wanted)
        wanted = f"{path} should be {wanted}"
        if not file.keys() >= self._layout.keys():
            raise UserError(f"{wanted}, but has {some_of(file)}.")
        try:
            batch = {key: as_dtype(file[key], v["dtype"]) for key, v in self._layout.items()}
        except (ValueError, TypeError) as error:
            raise UserError(f"{wanted}: {error}") from None
        count = next(iter(batch.values())).shape[:1]
        if any(v.shape != (*count, *self._layout[k]["shape"]) for k, v in batch.items()):
            found = some_of(f"{key} {list(value.shape)}" for key, value in batch.items())
            raise UserError(f"{wanted}, but has {found}.")
        return batch
