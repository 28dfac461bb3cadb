"""Keys: 64-bit numbers that stand for content, and are the same on every machine.

Splits are drawn from them and runs store them, so a change here needs a new run format.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from normscope.data.strings import as_bytes, holds_strings
from normscope.interface import Array

_COMMON = 10  # Examples that chance alone would give the same inputs.
_FEWEST_TO_SPLIT = 50  # Different inputs. Fewer are taken for all that there can be.


@dataclass(frozen=True)
class ExampleKeys:
    """What the splitter knows of a reader's examples. Each array has an entry for each."""

    what: str  # A plural, such as "rows".
    name: Callable[[int], str]  # Of an example, in a message.
    content: Array  # Keys that copies share.
    content_name: str = "inputs"
    groups: Array | None = None  # Keys of what must stay in one split, such as a patient.
    group_name: str = "group"
    group_of: Callable[[int], str] | None = None  # An example's group, as its user calls it.
    times: Array | None = None  # Numbers, which are larger for later examples.
    classes: Array | None = None
    drawn_by: Array | None = None  # Keys that decide the split, if not the groups or the content.
    targets: Array | None = None  # Keys.
    details: Array | None = None  # Keys that tell apart examples of one content.
    is_common: Array | None = None  # From `common_by_chance`. Such examples are no copies.

    def ids(self) -> Array:
        """A key for each example that no other has."""
        parts = (self.content, self.targets, self.details)
        return numbered(np.sum([part for part in parts if part is not None], axis=0))

    def unless_common(self, keys: Array) -> Array:
        """`keys`, but each common example gets one of its own."""
        if self.is_common is None or not self.is_common.any():
            return keys
        return np.where(self.is_common, self.ids(), keys)


def text_keys(texts: Iterable[str]) -> Array:
    return byte_keys(text.encode(errors="surrogateescape") for text in texts)


def row_keys(array: Array) -> Array:
    if holds_strings(array):  # By value. Their bytes in the array are padded, or are addresses.
        rows = as_bytes(array).reshape(len(array), math.prod(array.shape[1:]))
        return byte_keys(b"".join(b"%d:%b" % (len(text), text) for text in row) for row in rows)
    return byte_keys(row.tobytes() for row in array)


def byte_keys(contents: Iterable[bytes]) -> Array:
    digests = b"".join([blake2b(content, digest_size=8).digest() for content in contents])
    return np.frombuffer(digests, "<u8")


def mixed(keys: Array, salt: str) -> Array:
    """Other keys, unrelated to these and to those of another `salt`. It is SplitMix64's mixer."""
    keys = keys ^ text_keys([salt])
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def distinct(keys: Array) -> Array:
    """In increasing order. On a million keys, `np.unique` takes twenty times as long."""
    ordered = np.sort(keys)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def numbered(keys: Array) -> Array:
    """Equal keys become different ones, by the number of each among them."""
    order = np.argsort(keys, kind="stable")
    numbers = np.empty(len(keys), np.uint64)
    numbers[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return mixed(keys, "numbered") + numbers


def common_by_chance(content: Array, targets: Array, columns: Iterable[Array]) -> Array:
    """Whether chance alone would give many examples the same inputs as each one.

    Inputs with few possible values, such as a sex and an age group, are equal in examples that are
    no copies. `targets` are keys too, and `columns` are the inputs' values, one input at a time.
    """
    _, first, kind, counts = np.unique(content, True, True, True)
    _, of_whole_examples = np.unique(content + targets, return_counts=True)
    is_repeated_whole = np.gcd.reduce(of_whole_examples) > 1 and len(counts) >= _FEWEST_TO_SPLIT
    expected = np.where(counts >= _COMMON, 0.0 if is_repeated_whole else len(content), 0.0)
    for column in columns:
        if expected.max() < _COMMON:
            break
        value = np.unique(column[first], return_inverse=True)[1]
        expected *= np.bincount(value, counts)[value] / len(content)
    return (expected >= _COMMON)[kind]


def first_of_each(kinds: Array, values: Array) -> Array:
    """For each example, the value of the first example that is of its kind."""
    _, first, kind = np.unique(kinds, return_index=True, return_inverse=True)
    return values[first[kind]]


def rows_of(splits: Sequence[str] | Array) -> dict[str, Array]:
    """From each example's split to each split's examples."""
    named = np.asarray(splits)
    return {name: np.flatnonzero(named == name) for name in dict.fromkeys(named.tolist())}
