"""Where `predict` and `export` meet a model family."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from normscope.data import accounting
from normscope.data.files_as_rows import bad_files
from normscope.data.folders import IMAGE_SUFFIXES, contents, walk
from normscope.data.images import image_remarks, read_upright, resized_rgb, size_on_disk
from normscope.data.pictures import png_bytes as png_bytes
from normscope.errors import UserError
from normscope.interface import Array, Arrays, Tensors

Size = tuple[int, int]
Source = Path | Array  # A file or folder, or an image in memory.
Fields = dict[str, str | float]
Files = dict[str, bytes]

MOST_COLUMNS = 16  # A value with more numbers goes into a file, not into the table.
_CHECKED_SIZE = (64, 64)


@dataclass(frozen=True)
class PredictionRequest:
    sources: Sequence[Source]
    questions: Sequence[str] = ()
    intrinsics: Sequence[float] | Path = ()
    field_of_view: float | None = None
    skip_bad_images: bool = False
    support: Path | None = None  # Examples that the model adapts to first.


@dataclass(frozen=True)
class Example:
    name: str  # Its files start with this.
    fields: Fields  # What was given, for the table.
    load: Callable[[], Arrays]  # The model's inputs, without a batch axis.
    context: Any = None  # The family's own.


@dataclass(frozen=True)
class Prediction:
    example: Example
    values: dict[str, Any]  # As an exported model gives them, without a batch axis.
    fields: Fields  # A row of predictions.csv.
    end_points: Arrays = field(default_factory=dict)
    over_draws: Arrays = field(default_factory=dict)  # With variational weights; see `draws.py`.


class Predictor(ABC):
    """`data` is the run's data config, `stored` its data.json, and `task` its row of a task table.

    `top` limits rankings. A model's `spec.predictors` names the subclasses that can serve it.
    """

    takes: tuple[str, ...] = ()
    """The fields of a request that mean something here, beyond its sources."""

    first_ranked: int = 0
    """The first of the `logits` that a ranking in `values` may hold."""

    kept_values: tuple[str, ...] = ()
    """The values that `closing_files` needs of every prediction."""

    def __init__(
        self, data: Mapping[str, Any], stored: Mapping[str, Any], top: int, task: Any = None
    ) -> None:
        self.data, self.stored, self.top, self.task = data, stored, top, task

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        """Whether it can serve a run on this data. If not, the model's next one is asked."""
        return True

    @abstractmethod
    def examples(self, request: PredictionRequest) -> list[Example]:
        """Checks the files. An example reads its own only when it is loaded."""

    @abstractmethod
    def signature(self) -> dict[str, Any]:
        """The `tf.TensorSpec` of each raw input of an exported model."""

    @abstractmethod
    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        """TensorFlow ops from raw inputs to a batch, as `examples` would make it.

        It may be a `tf.Module`, whose tables are then saved too.
        """

    @abstractmethod
    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        """TensorFlow ops from the model's outputs to what they mean."""

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        return {}

    def files(self, example: Example, values: Mapping[str, Any]) -> Files:
        """By the ending that follows the example's name."""
        return {}

    def closing_files(self, examples: Sequence[Example], values: Sequence[Arrays]) -> Files:
        """Files about all examples together."""
        return {}


@dataclass(frozen=True)
class Photo:
    source: Source
    name: str

    @property
    def label(self) -> str:
        return str(self.source) if isinstance(self.source, Path) else self.name

    @property
    def size(self) -> Size:
        if isinstance(self.source, Path):
            return size_on_disk(self.source)
        return self.source.shape[0], self.source.shape[1]

    def pixels(self, size: Size) -> Array:
        given = self.source
        image = read_upright(given) if isinstance(given, Path) else Image.fromarray(given)
        return resized_rgb(image, size)


def photos_in(sources: Sequence[Source], *, skip_bad: bool) -> list[Photo]:
    """In the order given. A folder stands for all images below it, and a batch for its own."""
    photos = []
    singles: list[Source] = []
    for given in sources:
        singles += list(given) if not isinstance(given, Path) and given.ndim == 4 else [given]
    for number, source in enumerate(singles):
        if not isinstance(source, Path):
            _require_pixels(source)
            photos.append(Photo(source, f"image{number}"))
        else:
            photos += [Photo(path, path.stem) for path in files_in(source, IMAGE_SUFFIXES)]
    bad = bad_images([p.source for p in photos if isinstance(p.source, Path)], skip_bad=skip_bad)
    return [p for p in photos if not (isinstance(p.source, Path) and p.source in bad)]


def bad_images(paths: Sequence[Path], *, skip_bad: bool) -> set[Path]:
    remarks: dict[Path, list[str]] = {path: [] for path in paths}

    def check(path: Path) -> None:
        remarks[path] += image_remarks(path, resized_rgb(read_upright(path), _CHECKED_SIZE))

    bad = bad_files(list(remarks), check, "images", skip_bad=skip_bad, option="--skip-bad-images")
    for path, texts in remarks.items():
        for text in texts:
            accounting.remark("files", text, [path])
    return set(bad)


def files_in(path: Path, suffixes: Sequence[str]) -> list[Path]:
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a very long name.
        return [path]
    accounting.look_through(path)
    found = [file for file in walk(path) if file.suffix.lower() in suffixes and not file.is_dir()]
    if not found:
        wanted = ", ".join(suffixes[:3])
        raise UserError(f"{path} should hold files such as {wanted}, but has: {contents(path)}.")
    return found


def npy_bytes(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def small_as_fields(values: Mapping[str, Any]) -> Fields:
    return {
        f"{name}_{index}" if np.size(value) > 1 else name: number
        for name, value in values.items()
        if np.size(value) <= MOST_COLUMNS
        for index, number in enumerate(np.ravel(value).tolist())
    }


def large_as_files(values: Mapping[str, Any]) -> Files:
    return {f".{k}.npy": npy_bytes(v) for k, v in values.items() if np.size(v) > MOST_COLUMNS}


def ranked_fields(what: str, names: Sequence[str], probabilities: Array) -> Fields:
    fields: Fields = {}
    for rank, (name, probability) in enumerate(zip(names, probabilities, strict=True), start=1):
        ending = "" if rank == 1 else f"_{rank}"
        fields |= {f"{what}{ending}": name, f"probability{ending}": float(probability)}
    return fields


def _require_pixels(array: Array) -> None:
    is_shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (3, 4))
    if array.dtype != np.uint8 or not is_shaped or not array.size:
        raise UserError(
            f"An image is {array.dtype} of shape {list(array.shape)}, but should be uint8 of "
            "shape [height, width, 3], or a batch of such."
        )
