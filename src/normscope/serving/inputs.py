"""Finding and checking the files and arrays that a prediction is asked for."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from normscope.data import accounting
from normscope.data.deep_images import eight_bit_image
from normscope.data.files_as_rows import bad_files
from normscope.data.folders import contents, walk
from normscope.data.formats import IMAGE_SUFFIXES
from normscope.data.images import image_remarks, read_image, resized_rgb, size_on_disk
from normscope.data.strings import STRING, as_bytes, as_texts, holds_strings
from normscope.data.text import read_text
from normscope.errors import UserError
from normscope.interface import Array, Arrays
from normscope.serving.predictor import Example, Fields, PredictionRequest, Size, Source

_CHECKED_SIZE = (64, 64)


@dataclass(frozen=True)
class Photo:
    source: Source
    name: str
    bit_depth: int | None = None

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
        if isinstance(given, Path):
            return read_image(given, size, self.bit_depth)
        if given.dtype == np.uint8:
            return resized_rgb(Image.fromarray(given), size)
        try:
            return resized_rgb(eight_bit_image(given, self.bit_depth), size)
        except ValueError as error:
            raise UserError(f"The array {self.name} {error}.") from None


def photos_in(sources: Sequence[Source], request: PredictionRequest) -> list[Photo]:
    """In the order given. A folder stands for all images below it, and a batch for its own."""
    photos = []
    singles: list[Source] = []
    for given in sources:
        singles += list(given) if not isinstance(given, Path) and given.ndim == 4 else [given]
    for number, source in enumerate(singles):
        if not isinstance(source, Path):
            _require_pixels(source)
            photos.append(Photo(source, f"image{number}", request.bit_depth))
        else:
            photos += [
                Photo(path, path.stem, request.bit_depth)
                for path in files_in(source, IMAGE_SUFFIXES)
            ]
    bad = bad_images([p.source for p in photos if isinstance(p.source, Path)], request)
    return [p for p in photos if not (isinstance(p.source, Path) and p.source in bad)]


def bad_images(paths: Sequence[Path], request: PredictionRequest) -> set[Path]:
    bit_depth, skip_bad = request.bit_depth, request.skip_bad_images
    remarks: dict[Path, list[str]] = {path: [] for path in paths}

    def check(path: Path) -> None:
        remarks[path] += image_remarks(path, read_image(path, _CHECKED_SIZE, bit_depth), bit_depth)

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


def is_one_text(layouts: Collection[Mapping[str, Any]]) -> bool:
    """Whether a model with inputs of these layouts can take the `lines_of` a file."""
    return len(layouts) == 1 and all(
        layout["dtype"] == STRING and layout["shape"] in ([], [1]) for layout in layouts
    )


def lines_of(path: Path) -> Array:
    """A text file's examples. An empty line among them counts, to keep rows in step."""
    text = read_text(path).rstrip("\n")
    return as_bytes(text.split("\n") if text else [])


def as_rows(array: Array, shape: list[int], origin: str) -> Array:
    """With a batch axis, whether `array` is one example of this `shape` or several."""
    rows = array[None] if list(array.shape) == shape else array
    if list(rows.shape[1:]) != shape:
        raise UserError(
            f"{origin} has shape {list(array.shape)}, but the model takes rows of {shape}."
        )
    return rows


def examples_by_row(batch: Arrays, name: str, fields: Fields) -> list[Example]:
    """An input that is one text for each example is also shown in the table."""
    texts = {
        key: as_texts(values).ravel()
        for key, values in batch.items()
        if holds_strings(values) and values.size == len(values)
    }
    return [
        Example(
            f"{name}_{row}",
            fields | {"row": row} | {key: column[row] for key, column in texts.items()},
            dict(zip(batch, parts, strict=True)).copy,
        )
        for row, parts in enumerate(zip(*batch.values(), strict=True))
    ]


def _require_pixels(array: Array) -> None:
    is_shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (3, 4))
    if array.dtype not in (np.uint8, np.uint16) or not is_shaped or not array.size:
        raise UserError(
            f"An image is {array.dtype} of shape {list(array.shape)}, but should be uint8 or "
            "uint16 of shape [height, width, 3], or a batch of such."
        )
