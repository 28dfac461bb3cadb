"""Classes, labels or amounts for arrays, images, and the rows of a table."""

from abc import ABC
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.data import accounting
from normscope.data.array_file import ArrayFile
from normscope.data.formats import IMAGE_SUFFIXES
from normscope.errors import UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import plain_name
from normscope.families.columns.encoded_rows import encoded_rows, unknown_cells
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.columns.identifiers import is_named_as_an_identifier
from normscope.families.columns.whole_columns import WholeColumn, read_whole
from normscope.families.generic.entries import by_output, entries_of, entry, metric_name
from normscope.families.generic.rows import model_input, require_finite
from normscope.families.generic.scales import prepared
from normscope.families.generic.targets import Target
from normscope.interface import Array, Arrays, Tensor, Tensors
from normscope.serving.inputs import (
    Photo,
    as_rows,
    examples_by_row,
    files_in,
    is_one_text,
    lines_of,
    photos_in,
)
from normscope.serving.ops import ranked
from normscope.serving.outputs import MOST_COLUMNS, large_as_files, ranked_fields
from normscope.serving.predictor import Example, Fields, Files, PredictionRequest, Predictor

_ARRAY_SUFFIXES = (".npy", ".npz")
_TABLES = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson")
_GREY = np.array([0.299, 0.587, 0.114])


class _TargetPredictor(Predictor, ABC):
    """The values of one of several outputs are called `NAME/classes` and so on."""

    @cached_property
    def _targets(self) -> dict[str, Target]:
        return {name: Target(**t) for name, t in by_output(self.stored["assets"]["target"]).items()}

    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        return {
            metric_name(name, kind): value
            for name, scores in entries_of("prediction", outputs).items()
            for kind, value in self._values_of(self._targets.get(name), scores).items()
        }

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        return {
            metric_name(name, column): field
            for name, own in _by_output(values).items()
            for column, field in self._fields_of(name, own).items()
        }

    def files(self, example: Example, values: Mapping[str, Any]) -> Files:
        large = {
            metric_name(name, kind): np.asarray(value)
            for name, own in _by_output(values).items()
            for kind, value in own.items()
            if "classes" not in own
        }
        return large_as_files(large)

    def _values_of(self, target: Target | None, scores: Tensor) -> Tensors:
        if target is None or target.task in ("regression", "other"):
            return {"prediction": target.restored(scores) if target else scores}
        if target.task == "multilabel":
            return {"probabilities": tf.sigmoid(scores), "logits": scores}
        if len(target.shape) > 1:
            return {"labels": tf.argmax(scores, axis=-1), "logits": scores}
        names = list(map(target.name_of, range(scores.shape[-1])))
        classes, probabilities = ranked(scores, names, self.top)
        return {"classes": classes, "probabilities": probabilities, "logits": scores}

    def _fields_of(self, output: str, values: Mapping[str, Any]) -> Fields:
        if "classes" in values:
            return ranked_fields("class", values["classes"], values["probabilities"])
        what, numbers = next((kind, np.ravel(value)) for kind, value in values.items())
        if numbers.size > MOST_COLUMNS:
            return {}
        columns = self.stored["assets"].get("target_columns", ())
        names = columns if len(columns) == numbers.size and not output else range(numbers.size)
        labels = [what] if numbers.size == 1 else [f"{what}_{name}" for name in names]
        return dict(zip(labels, numbers.tolist(), strict=True))


class ArrayPredictor(_TargetPredictor):
    """Takes arrays of one example or many. A model of 8-bit images takes image files too."""

    takes = ("dicts",)

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        return bool(entries_of("input", stored["batch"])) and "target" in stored["assets"]

    @cached_property
    def _layouts(self) -> dict[str, Any]:
        """By input, with the type that it had before any scaling."""
        return {
            name: layout | {"dtype": self._notes[name].get("dtype", layout["dtype"])}
            for name, layout in entries_of("input", self.stored["batch"]).items()
        }

    @cached_property
    def _notes(self) -> dict[str, Any]:
        notes = self.stored["assets"].get("inputs", {})
        return {name: notes.get(name, {}) for name in entries_of("input", self.stored["batch"])}

    @cached_property
    def _labels(self) -> dict[str, str]:
        """What a user calls each input: by the model's name, if the data had only its position."""
        return {name: notes.get("label", name or "input") for name, notes in self._notes.items()}

    def examples(self, request: PredictionRequest) -> list[Example]:
        (layout, *others), examples = self._layouts.values(), []
        notes = next(iter(self._notes.values()))
        are_pixels = layout["dtype"] == "uint8" or notes.get("holds_pixels", False)
        takes_images = are_pixels and len(layout["shape"]) > 1 and not others
        takes_images &= layout["shape"][2:] in ([], [1], [3])
        takes_lines = is_one_text(self._layouts.values())
        suffixes = (*_ARRAY_SUFFIXES, *IMAGE_SUFFIXES * takes_images, *[".txt"] * takes_lines)
        for number, source in enumerate(request.sources):
            if not isinstance(source, Path):
                examples += self._of_arrays({"": source}, f"array{number}", "An array")
                continue
            images = []
            for path in files_in(source, suffixes):
                if takes_images and path.suffix.lower() not in _ARRAY_SUFFIXES:
                    images.append(path)
                elif takes_lines and path.suffix.lower() == ".txt":
                    examples += self._of_arrays({"": lines_of(path)}, path.stem, str(path))
                else:
                    examples += self._of_arrays(self._inputs_in(path), path.stem, str(path))
            for photo in photos_in(images, request):
                load = partial(self._pixels, photo)
                examples.append(Example(photo.name, {"input": photo.label}, load))
        for number, arrays in enumerate(request.dicts):
            examples += self._of_arrays(dict(arrays), f"dict{number}", "A dict")
        return examples

    def signature(self) -> dict[str, Any]:
        return {
            plain_name(self._labels[name]): tf.TensorSpec([None, *layout["shape"]], layout["dtype"])
            for name, layout in self._layouts.items()
        }

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        return lambda raw: {
            entry("input", name): prepared(
                raw[plain_name(label)], self._notes[name], tf.cast, tf.where
            )
            for name, label in self._labels.items()
        }

    def _inputs_in(self, path: Path) -> Arrays:
        arrays = ArrayFile(path, "an .npy or .npz file of inputs")
        keys = {}
        for name in self._layouts:
            stems = ("x", "x_test", "input")
            names = dict.fromkeys([self._labels[name], name])
            usual = [key for own in names for key in (own, *(f"{stem}.{own}" for stem in stems))]
            usual = usual if name else list(stems)
            found = [key for key in arrays if key in usual]
            if not found and len(self._layouts) == 1:
                found = arrays.with_rows_of(self._layouts[name]["shape"]) or list(arrays)
            if len(found) != 1:
                raise UserError(
                    f"{path} should hold one array that is called {' or '.join(usual[:3])}, but "
                    f"has {some_of(arrays)}."
                )
            keys[name] = found[0]
        others = (f"{key} in {path}" for key in arrays if key not in keys.values())
        accounting.leave_out("arrays", "besides the inputs", others)
        return {name: arrays[key] for name, key in keys.items()}

    def _of_arrays(self, arrays: Arrays, name: str, origin: str) -> list[Example]:
        if len(arrays) == len(self._layouts) == 1:
            arrays = dict(zip(self._layouts, arrays.values(), strict=True))
        arrays = arrays | {
            own: arrays[label] for own, label in self._labels.items() if label in arrays
        }
        if not arrays.keys() >= self._layouts.keys():
            wanted = some_of(self._labels.values())
            raise UserError(f"This model takes {wanted}. Give a dict of those, or an .npz file.")
        batch: Arrays = {}
        allow_nan = self.data.get("allow_nan", False)
        for own, layout in self._layouts.items():
            where = f"{own} in {origin}" if own else origin
            takes_gaps = allow_nan or "fill" in self._notes[own]
            batch |= self._entry(own, _as_trained_on(arrays[own], layout, where, takes_gaps))
        if len(set(map(len, batch.values()))) > 1:
            found = some_of(f"{len(batch[entry('input', own)])} of {own}" for own in self._layouts)
            raise UserError(f"{origin} should have as many rows of each input, but has {found}.")
        return examples_by_row(batch, name, {"input": origin})

    def _pixels(self, photo: Photo) -> Arrays:
        ((name, layout),) = self._layouts.items()
        shape = layout["shape"]
        pixels = photo.pixels(tuple(shape[:2]))
        grey = np.rint(pixels @ _GREY).astype(np.uint8)
        pixels = pixels if shape[2:] == [3] else grey.reshape(shape)
        return self._entry(name, pixels.astype(layout["dtype"]))

    def _entry(self, name: str, values: Array) -> Arrays:
        return {entry("input", name): prepared(values, self._notes[name])}


class TablePredictor(_TargetPredictor):
    """Takes tables with the columns of the training table. The target may be missing."""

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        return "columns" in stored["assets"]

    def examples(self, request: PredictionRequest) -> list[Example]:
        if not all(isinstance(source, Path) for source in request.sources):
            raise UserError("This model takes CSV or Parquet files, but was given an array.")
        paths = [p for s in request.sources if isinstance(s, Path) for p in files_in(s, _TABLES)]
        return [example for path in paths for example in self._rows_of(path)]

    def signature(self) -> dict[str, Any]:
        whole = {plain_name(c.source): tf.TensorSpec([None], c.dtype) for c in self._whole}
        return whole or self._encoder.signature()

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        names = {entry("input", column.name): plain_name(column.source) for column in self._whole}
        return (lambda raw: {key: raw[n] for key, n in names.items()}) if names else self._encoder

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        """An identifier that is named like one of them keeps its value, under another name."""
        fields = super().fields(example, values)
        return fields | {f"table_{n}": example.fields[n] for n in fields if n in example.fields}

    def _rows_of(self, path: Path) -> list[Example]:
        sources = [column.source for column in self._whole] or self._encoder.sources()
        cells = self._read(path, sources)
        if self._whole:
            batch = {entry("input", n): a for n, a in read_whole(self._whole, cells).items()}
        else:
            batch = encoded_rows(self._encoder, cells)
            unknown = unknown_cells(self._encoder.columns, cells)
            accounting.remark("values", "that training did not have, as zeros", unknown)
        stored = self.stored["assets"].get("identifiers", ())
        named = [n for n in cells.columns if n not in sources and is_named_as_an_identifier(n)]
        own = cells.by_label(name for name in cells.columns if name in (*stored, *named))
        identifiers = {
            f"table_{label}" if label in ("input", "line") else label: texts.tolist()
            for label, texts in own.items()
        }

        def load(row: int) -> Arrays:
            return {key: values[row] for key, values in batch.items()}

        return [
            Example(
                f"{path.stem}_{line}",
                {"input": str(path), "line": line} | {k: v[row] for k, v in identifiers.items()},
                partial(load, row),
            )
            for row, line in enumerate(cells.lines.tolist())
        ]

    def _read(self, path: Path, sources: list[str]) -> Cells:
        """Columns without names must be those of training, with or without the target."""
        header, assets = self.data.get("header"), self.stored["assets"]
        if header is not False:
            return Cells.read(path, sources, True, self.data.get("plain_columns", False))
        cells, names = Cells.read(path, [], header), assets["all_columns"]
        if list(cells.labels) != names:
            names = [name for name in names if name not in assets["target_columns"]]
        if len(cells.labels) != len(names):
            raise UserError(
                f"{path} has {len(cells.labels)} columns, but should have the "
                f"{len(assets['all_columns'])} of training, or those without the target."
            )
        return cells.renamed(names)

    @cached_property
    def _whole(self) -> list[WholeColumn]:
        return [WholeColumn(**own) for own in self.stored["assets"].get("whole_columns", [])]

    @cached_property
    def _encoder(self) -> ColumnEncoder:
        return ColumnEncoder.stored(self.stored["assets"], "input")


def _by_output(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Without the logits."""
    found: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        output, _, kind = key.rpartition("/")
        if kind != "logits":
            found.setdefault(output, {})[kind] = value
    return found


def _as_trained_on(array: Array, layout: Mapping[str, Any], origin: str, allow_nan: bool) -> Array:
    """Rows of the shape and the type that an input had in training."""
    shape, dtype, array = layout["shape"], layout["dtype"], np.asarray(array)
    if array.ndim < 2 and shape == [1]:
        array = array.reshape(-1, 1)
    rows = model_input(as_rows(array, shape, origin), origin, "named")
    if not allow_nan:
        require_finite(rows, origin)
    if (rows.dtype == object) != (dtype == "string"):
        wanted = "texts" if dtype == "string" else "numbers"
        raise UserError(f"{origin} should hold {wanted}, which the model trained on.")
    converted = rows if dtype == "string" else rows.astype(dtype)
    if dtype != "float32" and (converted != rows).any():
        raise UserError(f"{origin} has values that are no {dtype}, which the model trained on.")
    return converted
