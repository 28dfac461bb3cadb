"""The examples that `fit` takes, as arrays by name. This loads no TensorFlow."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from normscope.data.strings import as_texts
from normscope.errors import UserError
from normscope.interface import Array, Arrays

_MOST_BYTES = 2**31  # Of a dataset, which may never end.


class FitData(NamedTuple):
    """A lone array is called "", one of a list by its place, and a nested one by its path."""

    x: Arrays
    y: Arrays
    sample_weight: Arrays

    @property
    def rows(self) -> int:
        return len(next(iter(self.x.values())))

    def first(self, rows: int) -> "FitData":
        return FitData(*({name: a[:rows] for name, a in part.items()} for part in self))

    def as_split(self, split: str) -> Arrays:
        """By the names that `data=arrays` reads."""
        return {
            f"{role}_{split}" + f".{name}" * bool(name): values
            for role, part in self._asdict().items()
            for name, values in part.items()
        }


def from_arrays(origin: str, x: Any, y: Any = None, sample_weight: Any = None) -> FitData:
    """`origin` goes before x and y in a message."""
    given = dict(zip(FitData._fields, (x, y, sample_weight), strict=True))
    lone = (part for part in given.values() if _is_lone(part))
    rows = next((len(part) for part in lone if isinstance(part, Sized)), None)
    data = FitData(*(dict(_named(part, rows, origin + role)) for role, part in given.items()))
    if not data.x or not data.rows:
        raise UserError(f"{origin}x holds no examples.")
    for role, part in data._asdict().items():
        for values in part.values():
            if len(values) != data.rows:
                raise UserError(
                    f"{origin}x has {data.rows} rows and {origin}{role} {len(values)}, but both "
                    "should have a row for each example."
                )
    return data


def is_dataset(given: Any) -> bool:
    names = {kind.__name__ for kind in type(given).__mro__}
    return bool(names & {"DatasetV2", "PyDataset"}) or isinstance(given, Iterator)


def from_dataset(name: str, dataset: Any, limit: int | None) -> tuple[FitData, int, bool]:
    """Also returns the batch size, and whether the order changes. `limit` counts batches."""
    is_endless = hasattr(dataset, "cardinality") and dataset.cardinality() == -1
    refusal = UserError(
        f"{name} is a generator, or a dataset without an end or of over {_MOST_BYTES >> 30} GiB. "
        "Give arrays or a smaller, finite dataset, such as dataset.take(100)."
    )
    if isinstance(dataset, Iterator) or (is_endless and not limit):
        raise refusal
    batches, size = [], 0
    for batch in islice(_batches(name, dataset), limit):
        batches.append(batch)
        size += sum(values.nbytes for part in batch for values in part.values())
        if size > _MOST_BYTES:
            raise refusal
    if not batches:
        raise UserError(f"{name} holds no examples.")
    try:
        parts = [
            {key: np.concatenate([part[key] for part in column]) for key in column[0]}
            for column in zip(*batches, strict=True)
        ]
    except ValueError:
        raise UserError(f"The batches of {name} differ in shape. Pad them alike.") from None
    is_shuffled = not hasattr(dataset, "cardinality")  # `fit` shuffles a PyDataset's batches.
    if not is_shuffled:
        again = next(_batches(name, dataset)).x
        is_shuffled = any(again[key].tobytes() != a.tobytes() for key, a in batches[0].x.items())
    return FitData(*parts), batches[0].rows, is_shuffled


def _batches(name: str, dataset: Any) -> Iterator[FitData]:
    is_indexed = not hasattr(dataset, "cardinality")
    for batch in map(dataset.__getitem__, range(len(dataset))) if is_indexed else dataset:
        yield from_arrays(f"{name}'s ", *(batch if isinstance(batch, tuple | list) else [batch]))


def _is_lone(given: Any) -> bool:
    """An array, or Python lists of numbers or texts."""
    if isinstance(given, list | tuple):
        return not any(isinstance(p, Mapping) or len(getattr(p, "shape", ())) for p in given)
    return not isinstance(given, Mapping) and len(getattr(given, "shape", ())) > 0


def _named(given: Any, rows: int | None, label: str, name: str = "") -> Iterator[tuple[str, Array]]:
    """A list of arrays is several inputs, unless it has an array for each of the `rows`."""
    parts: Iterable[tuple[Any, Any]] | None = None
    if isinstance(given, Mapping):
        parts = given.items()
    elif isinstance(given, list | tuple) and not _is_lone(given):
        is_of_rows = len(given) == rows and any(len(part) != rows for part in given)
        parts = None if is_of_rows else enumerate(given)
    for key, part in parts or ():
        yield from _named(part, rows, f"{label}[{key!r}]", f"{name}/{key}".removeprefix("/"))
    if parts is None and given is not None:
        yield name, _array(given, label)


def _array(given: Any, label: str) -> Array:
    try:
        values = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        if values.dtype.kind in "OST":
            values = _typed(given, values.astype(object))
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{label} should hold numbers or texts, in rows of one shape: {error}"
        ) from None
    if not values.ndim:
        raise UserError(f"{label} is of type {type(given).__name__}, but should be an array.")
    return values


def _typed(given: Any, objects: Array) -> Array:
    """Texts, or else numbers, as a table with columns of several types gives them."""
    if all(isinstance(value, str | bytes) for value in objects.flat):
        return as_texts(objects).astype(str)
    with suppress(AttributeError):
        objects = given.to_numpy(object, na_value=np.nan)  # pandas has a gap of its own.
    return objects.astype(np.float32)
