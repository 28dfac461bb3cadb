"""Arrays of strings. NumPy has several types for them, and TensorFlow gives objects of bytes."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from normscope.interface import Array, Arrays

STRING = "string"  # The dtype of them all, in data.json as in TensorFlow.

_BYTES, _LENGTHS = ":bytes", ":lengths"


def holds_strings(array: Array) -> bool:
    return array.dtype.kind in "OSUT"


def dtype_name(array: Array) -> str:
    return STRING if holds_strings(array) else array.dtype.name


def as_dtype(array: Array, name: str) -> Array:
    """`name` is from `dtype_name`. No string is cut short, whatever its length."""
    return as_bytes(array) if name == STRING else array.astype(name)


def as_bytes(strings: Any) -> Array:
    """An object array, in which each `str` has become UTF-8."""
    return np.vectorize(_encoded, otypes=[object])(np.asarray(strings, object))


def as_texts(strings: Any) -> Array:
    """An object array of `str`, to show. A byte that is not UTF-8 reads as in `\\xff`."""
    decoded = np.vectorize(lambda text: text.decode(errors="backslashreplace"), otypes=[object])
    return decoded(as_bytes(strings))


def size_in_bytes(array: Array) -> int:
    """`nbytes` counts only the addresses in an object array."""
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == object else 0)


def placeholder(layout: Mapping[str, Any], rows: int) -> Array:
    """Zeros of a `shape` and a `dtype`. An empty text would have no token for a model to read."""
    shape = (rows, *layout["shape"])
    if layout["dtype"] == STRING:
        return np.full(shape, b"0", object)
    return np.zeros(shape, layout["dtype"])


def packed(arrays: Arrays) -> Arrays:
    """For safetensors, which holds only numbers: strings become their bytes and their lengths."""
    numbers = {key: values for key, values in arrays.items() if not holds_strings(values)}
    for key in arrays.keys() - numbers.keys():
        strings = as_bytes(arrays[key])
        numbers[key + _BYTES] = np.frombuffer(b"".join(strings.flat), np.uint8)
        numbers[key + _LENGTHS] = np.vectorize(len, otypes=[np.int64])(strings)
    return numbers


def unpacked(numbers: Arrays) -> Arrays:
    """Undoes `packed`."""
    arrays = dict(numbers)
    for key in [name.removesuffix(_BYTES) for name in numbers if name.endswith(_BYTES)]:
        content, lengths = (
            io.BytesIO(arrays.pop(key + _BYTES).tobytes()),
            arrays.pop(key + _LENGTHS),
        )
        strings = np.array([content.read(length) for length in lengths.flat], object)
        arrays[key] = strings.reshape(lengths.shape)
    return arrays


def _encoded(text: Any) -> bytes:
    if not isinstance(text, str | bytes):
        raise TypeError(f"{text!r} is {type(text).__name__}, but should be a string")
    return text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)
