"""Examples as the user gave them: arrays of inputs, targets and weights, with a row for each."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import (
    ExampleKeys,
    common_by_chance,
    mixed,
    row_keys,
    rows_of,
    text_keys,
)
from normscope.data.holdout import split_by_position
from normscope.data.splitter import SplitOptions, Splits, divide
from normscope.data.strings import as_bytes, as_texts, holds_strings
from normscope.errors import Problems, UserError
from normscope.families.generic.class_values import MANY, factorized, plain_task
from normscope.families.generic.targets import Target, are_whole, squeezed
from normscope.interface import Array, Arrays

_ROLES = ("inputs", "targets", "weights")
_FILLING = {
    "inputs": "Set data.fill_gaps=true to give each gap its feature's training mean.",
    "targets": "Set data.fill_gaps=true to leave those rows out.",
}


@dataclass(frozen=True)
class Examples:
    """Each dict is by the names of `entries`. The weights named "" are for every target."""

    inputs: Arrays
    targets: Arrays
    weights: Arrays
    rows: Array  # Where each is in the user's file.
    label: Callable[[str, str], str]  # Names an array in a message, from its role and its name.
    groups: Array | None = None  # Each one's value of `data.group`, as a text.

    def only(self, kept: Array) -> "Examples":
        roles = {role: {n: a[kept] for n, a in getattr(self, role).items()} for role in _ROLES}
        groups = None if self.groups is None else self.groups[kept]
        return replace(self, rows=self.rows[kept], groups=groups, **roles)  # type: ignore[arg-type]

    def with_inputs(self, names: Sequence[str]) -> "Examples":
        return replace(self, inputs={name: self.inputs[name] for name in names})

    def arrays(self) -> list[Array]:
        """For a digest, in which an input of texts is as good as its keys."""
        inputs = [row_keys(a) if holds_strings(a) else a for a in self.inputs.values()]
        return [*inputs, *self.targets.values(), *self.weights.values()]


def examples_of(
    inputs: Arrays,
    targets: Arrays,
    weights: Arrays,
    label: Callable[[str, str], str],
    *,
    plain: bool = False,
    allow_nan: bool = False,
    offers_filling: bool = False,
) -> Examples:
    """Checks the arrays. With `plain`, whole numbers that are too large for int32 become floats."""
    problems, converted = Problems(), {}
    for name, array in inputs.items():
        with problems.noting():
            converted[name] = model_input(array, label("inputs", name), name, plain=plain)
    first, shape = next(((label("inputs", n), a.shape) for n, a in converted.items()), ("", ()))
    for role, arrays in zip(_ROLES, (converted, targets, weights), strict=True):
        for name, array in arrays.items():
            if first and (array.shape[:1] != shape[:1] or not shape[0]):
                problems.add(
                    f"{first} has shape {list(shape)} and {label(role, name)} {list(array.shape)}, "
                    "but both should have a row for each example."
                )
            if role == "weights" and array.dtype.kind not in "biuf":
                problems.add(f"{label(role, name)} holds text, but should hold numbers.")
            if role == "targets" and array.dtype.kind not in "biufUSO":
                problems.add(
                    f"{label(role, name)} holds {array.dtype.name}, but should hold numbers or "
                    "texts."
                )
            if array.ndim and (role == "weights" or not allow_nan):
                with problems.noting():
                    require_finite(
                        array, label(role, name), _FILLING.get(role) if offers_filling else None
                    )
    problems.refuse_if_any()
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    return Examples(converted, targets, weights, np.arange(shape[0] if first else 0), label)


def model_input(array: Array, origin: str, name: str = "", *, plain: bool = False) -> Array:
    """Texts become UTF-8. Bytes stay bytes, whole numbers stay whole, and the rest is float32.

    A lone input of numbers is at least a column, and never boolean.
    """
    if array.dtype.kind not in "biufUSO" or not array.ndim:
        raise UserError(
            f"{origin} holds {array.dtype.name} of shape {list(array.shape)}, but should have a "
            "row of numbers or of texts for each example."
        )
    if holds_strings(array):
        return as_bytes(array)
    dtype: type = np.float32
    if array.dtype == np.uint8 or (array.dtype == bool and name):
        dtype = array.dtype.type
    elif array.dtype.kind in "iu":
        is_small = np.abs(array).max(initial=0) < 2**31
        dtype = np.int32 if is_small else np.float32 if plain else np.int64
    with np.errstate(over="ignore"):
        array = array.astype(dtype, copy=False)
    return array[:, None] if array.ndim == 1 and not name else array


def made_alike(splits: Mapping[str, Examples], origin: str) -> dict[str, Examples]:
    """All with the same arrays, shapes and types. Where a split has no weights, they are 1."""
    for role in _ROLES:
        shapes = {
            split: {name: _row_shape(array, role) for name, array in getattr(part, role).items()}
            for split, part in splits.items()
            if role != "weights" or part.weights
        }
        if any(each != next(iter(shapes.values())) for each in shapes.values()):
            found = ", ".join(f"{s.get('', s) or '[]'} in {split}" for split, s in shapes.items())
            raise UserError(f"The {role} in {origin} should have one shape, but have {found}.")
    types = {}
    for name in next(iter(splits.values())).inputs:
        own = {part.inputs[name].dtype for part in splits.values()}
        if len(own) > 1 and np.dtype(object) in own:
            label = next(iter(splits.values())).label("inputs", name)
            raise UserError(f"{label} should hold texts in all splits, or numbers in all.")
        is_one_type = len(own) == 1 or np.result_type(*own) == np.int64
        types[name] = np.result_type(*own) if is_one_type else np.float32
    weights = next((part.weights for part in splits.values() if part.weights), {})
    return {
        split: replace(
            part,
            inputs={name: part.inputs[name].astype(t, copy=False) for name, t in types.items()},
            weights=part.weights
            or {n: np.ones((len(part.rows), *w.shape[1:]), w.dtype) for n, w in weights.items()},
        )
        for split, part in splits.items()
    }


def joined(parts: Sequence[Examples]) -> Examples:
    """Of parts that are alike, though one's labels may be a column, and another's a list."""
    if len(parts) == 1:
        return parts[0]
    roles = {
        role: {
            name: np.concatenate(
                [getattr(part, role)[name].reshape(-1, *first.shape[1:]) for part in parts]
            )
            for name, first in getattr(parts[0], role).items()
        }
        for role in _ROLES
    }
    rows = np.concatenate([part.rows for part in parts])
    return Examples(**roles, rows=rows, label=parts[0].label, groups=None)


def input_keys(examples: Examples) -> Array:
    """Equal for examples whose inputs are all equal."""
    return _joint({name: row_keys(array) for name, array in examples.inputs.items()})


def keys_of(examples: Examples, name: Callable[[int], str], classes: Array | None) -> ExampleKeys:
    count, content = len(examples.rows), input_keys(examples)
    of_targets = np.zeros(count, np.uint64)
    if examples.targets:
        of_targets = _joint({name: _target_keys(a) for name, a in examples.targets.items()})
    columns = (column for a in examples.inputs.values() for column in a.reshape(count, -1).T)
    is_common = common_by_chance(content, of_targets, columns)
    return ExampleKeys(
        "examples", name, content, targets=of_targets, is_common=is_common, classes=classes
    )


def without_copies(splits: Mapping[str, Examples]) -> tuple[dict[str, Examples], set[int]]:
    """Leaves out what a later split has too. Also gives the keys that training must pass over."""
    everything = joined(list(splits.values()))
    given = np.repeat(list(splits), [len(part.rows) for part in splits.values()])
    first = everything.label("inputs", next(iter(everything.inputs)))
    keys = keys_of(everything, lambda place: f"row {everything.rows[place]} of {first}", None)
    own_places = np.concatenate([np.arange(len(part.rows)) for part in splits.values()])
    kept = divide(keys, rows_of(given), SplitOptions(0, 0))
    held_out = keys.unless_common(keys.content)[given != "train"]
    return {n: splits[n].only(own_places[kept[n]]) for n in splits if n in kept}, {
        *held_out.tolist()
    }


def split_examples(keys: ExampleKeys, given: Mapping[str, Array], options: SplitOptions) -> Splits:
    if options.plain_split:
        return split_by_position(given, *options.fractions)
    splits = divide(keys, given, options)
    different = len(np.unique(keys.unless_common(keys.content)))
    if different < len(keys.content) / 2 and keys.groups is None and keys.times is None:
        accounting.say(
            f"The {len(keys.content):,} {keys.what} have only {different:,} different inputs, and "
            "equal ones stay in one split. If they are no copies, set data.plain_split=true."
        )
    return splits


def classes_of(targets: Sequence[Array], task: str | None) -> Array | None:
    """Each example's class, for the splitter: from the first of the `targets` that may have one.

    The model has not been asked yet, so numbers that leave the task open count, if they are few.
    """
    for values in map(squeezed, targets):
        if not task and values.ndim == 1 and values.dtype.kind != "U" and are_whole(values):
            found, places = np.unique(values, return_inverse=True)
            if len(found) <= MANY and plain_task(values) != "regression":
                return places
            continue
        with suppress(UserError):
            target = Target.of(values, task, "")
            if target.task == "classification" and len(target.shape) == 1:
                return target.encoded(values, "")
    return None


def digest_of(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        if array.dtype == object:
            holds_bytes = array.size and isinstance(array.flat[0], bytes)
            array = (as_texts(array) if holds_bytes else array).astype(str)
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def _target_keys(targets: Array) -> Array:
    """By value, since the type of an array of texts changes with its longest one."""
    rows = targets.reshape(len(targets), -1)
    if rows.shape[1] > 1:
        return row_keys(rows)
    if not holds_strings(rows):
        return mixed((rows[:, 0].astype(float) + 0.0).view(np.uint64), "target")  # -0 becomes 0.
    found, places = factorized(rows[:, 0])
    return text_keys(map(str, found.tolist()))[places]


def _joint(keys: Arrays) -> Array:
    return np.asarray(np.sum([mixed(k, name) if name else k for name, k in keys.items()], axis=0))


def _row_shape(array: Array, role: str) -> list[int]:
    return [size for size in array.shape[1:] if size != 1 or role == "inputs"]


def require_finite(array: Array, origin: str, advice: str | None = None) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        rows = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))
        raise UserError(
            f"{origin} is NaN or infinite in {len(rows):,} rows, first in row {rows[0]}. "
            f"{advice or 'Fill or drop those.'} If the model or its loss deals with them, set "
            "data.allow_nan=true."
        )
