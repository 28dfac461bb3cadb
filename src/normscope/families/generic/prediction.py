"""Classes, labels or amounts for arrays, images, and the rows of a table."""

from abc import ABC
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.data import accounting
from normscope.data.formats import IMAGE_SUFFIXES
from normscope.errors import UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.generic.arrays import read_arrays
from normscope.families.generic.source import model_inputs
from normscope.families.generic.targets import Target
from normscope.interface import Array, Arrays, Tensors
from normscope.serving.inputs import Photo, as_rows, examples_by_row, files_in, photos_in
from normscope.serving.ops import ranked
from normscope.serving.outputs import MOST_COLUMNS, large_as_files, ranked_fields
from normscope.serving.predictor import Example, Fields, Files, PredictionRequest, Predictor

_ARRAY_SUFFIXES = (".npy", ".npz")
_TABLES = (".csv", ".tsv", ".parquet", ".jsonl")
_GREY = np.array([0.299, 0.587, 0.114])


class _TargetPredictor(Predictor, ABC):
    @cached_property
    def _target(self) -> Target:
        return Target(**self.stored["assets"]["target"])

    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        target, scores = self._target, outputs["prediction"]
        if target.task == "regression":
            return {"prediction": target.restored(scores)}
        if target.task == "multilabel":
            return {"probabilities": tf.sigmoid(scores), "logits": scores}
        if len(target.shape) > 1:
            return {"labels": tf.argmax(scores, axis=-1), "logits": scores}
        spare = map(str, range(len(target.names), scores.shape[-1]))
        classes, probabilities = ranked(scores, [*target.names, *spare], self.top)
        return {"classes": classes, "probabilities": probabilities, "logits": scores}

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        if "classes" in values:
            return ranked_fields("class", values["classes"], values["probabilities"])
        what, numbers = next(iter(_without_logits(values).items()))
        if numbers.size > MOST_COLUMNS:
            return {}
        names = self.stored["assets"].get("target_columns") or range(numbers.size)
        labels = [what] if numbers.size == 1 else [f"{what}_{name}" for name in names]
        return dict(zip(labels, numbers.ravel().tolist(), strict=True))

    def files(self, example: Example, values: Mapping[str, Any]) -> Files:
        return {} if "classes" in values else large_as_files(_without_logits(values))


class ArrayPredictor(_TargetPredictor):
    """Takes arrays of one example or many. A model of 8-bit images takes image files too."""

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        return "input" in stored["batch"] and "target" in stored["assets"]

    def examples(self, request: PredictionRequest) -> list[Example]:
        layout, examples = self.stored["batch"]["input"], []
        takes_images = layout["dtype"] == "uint8" and len(layout["shape"]) > 1
        takes_images &= layout["shape"][2:] in ([], [1], [3])
        suffixes = (*_ARRAY_SUFFIXES, *(IMAGE_SUFFIXES if takes_images else ()))
        for number, source in enumerate(request.sources):
            if not isinstance(source, Path):
                examples += self._of_array(source, f"array{number}", "An array")
                continue
            images = []
            for path in files_in(source, suffixes):
                if takes_images and path.suffix.lower() not in _ARRAY_SUFFIXES:
                    images.append(path)
                else:
                    examples += self._of_array(_inputs_in(path), path.stem, str(path))
            for photo in photos_in(images, request):
                load = partial(self._pixels, photo)
                examples.append(Example(photo.name, {"input": photo.label}, load))
        return examples

    def signature(self) -> dict[str, Any]:
        layout = self.stored["batch"]["input"]
        return {"input": tf.TensorSpec([None, *layout["shape"]], layout["dtype"])}

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        return lambda raw: raw

    def _of_array(self, array: Array, name: str, origin: str) -> list[Example]:
        shape, dtype = (self.stored["batch"]["input"][key] for key in ("shape", "dtype"))
        is_scalar_rows = array.ndim == 1 and shape == [1]  # `model_inputs` gives them their axis.
        rows = model_inputs(array if is_scalar_rows else as_rows(array, shape, origin), origin)
        converted = rows.astype(dtype)
        if dtype != "float32" and (converted != rows).any():
            raise UserError(f"{origin} has values that are no {dtype}, which the model trained on.")
        return examples_by_row({"input": converted}, name, {"input": origin})

    def _pixels(self, photo: Photo) -> Arrays:
        shape = self.stored["batch"]["input"]["shape"]
        pixels = photo.pixels(tuple(shape[:2]))
        grey = np.rint(pixels @ _GREY).astype(np.uint8)
        return {"input": pixels if shape[2:] == [3] else grey.reshape(shape)}


class TablePredictor(_TargetPredictor):
    """Takes tables with the columns of the training table. The target may be missing."""

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        return "columns" in stored["assets"]

    def examples(self, request: PredictionRequest) -> list[Example]:
        if not all(isinstance(source, Path) for source in request.sources):
            raise UserError("This model takes CSV or Parquet files, but was given an array.")
        paths = [p for s in request.sources if isinstance(s, Path) for p in files_in(s, _TABLES)]
        tables = [Cells.read(path, self._encoder.sources()) for path in paths]
        if not tables:
            return []
        batch = self._encoder.of_tables(tables)
        places = [(Path(table.path), line) for table in tables for line in table.lines.tolist()]
        return [
            Example(
                f"{path.stem}_{line}",
                {"input": str(path), "line": line},
                {key: values[row] for key, values in batch.items()}.copy,
            )
            for row, (path, line) in enumerate(places)
        ]

    def signature(self) -> dict[str, Any]:
        return self._encoder.signature()

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        return self._encoder

    @cached_property
    def _encoder(self) -> ColumnEncoder:
        return ColumnEncoder.stored(self.stored["assets"], "input")


def _without_logits(values: Mapping[str, Any]) -> Arrays:
    return {name: np.asarray(value) for name, value in values.items() if name != "logits"}


def _inputs_in(path: Path) -> Array:
    arrays = read_arrays(path, "an .npy or .npz file of inputs")
    names = [name for name in arrays if name in ("x", "x_test", "input")] or list(arrays)
    if len(names) != 1:
        raise UserError(f"{path} should hold one array, or x or x_test, but has {some_of(arrays)}.")
    others = (f"{name} in {path}" for name in arrays if name != names[0])
    accounting.leave_out("arrays", "besides the inputs", others)
    return arrays[names[0]]
