"""Inputs and targets in memory, as splits of batches with `input` and the target."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, common_by_chance, row_keys, text_keys
from normscope.data.holdout import split_by_position
from normscope.data.pictures import captioned, enlarged
from normscope.data.splitter import SplitOptions, Splits, divide
from normscope.errors import UserError
from normscope.families.generic.scoring import TargetScorer, decided, in_words
from normscope.families.generic.targets import Target
from normscope.interface import Array, Arrays, DataSource, Sample, Scorer, Split

log = logging.getLogger(__name__)


class Examples(NamedTuple):
    inputs: Array
    targets: Array  # As the user gave them.
    rows: Array  # Where each is in the user's file.
    origin: str  # Names the targets in a message.

    def only(self, kept: Array) -> "Examples":
        return Examples(self.inputs[kept], self.targets[kept], self.rows[kept], self.origin)


class ArrayData(DataSource):
    def __init__(self, examples: Mapping[str, Examples], target: Target) -> None:
        self._examples, self.target = examples, target
        self.fingerprint = digest_of([a for part in examples.values() for a in part[:2]])
        self._encode()
        log.info("Task: %s, with predictions of shape %s.", target.task, target.shape)

    def scorer(self, split: str) -> Scorer:
        return TargetScorer(self.target, self._examples[split].rows)

    def sizes(self) -> dict[str, Any]:
        sizes: dict[str, Any] = {"target": {"kind": self.target.key, "shape": self.target.shape}}
        train = self._examples.get("train")
        if train and self.target.task == "classification":
            labels = self.target.encoded(train.targets, train.origin).ravel()
            sizes["class_counts"] = np.bincount(labels, minlength=self.target.shape[-1]).tolist()
        return sizes

    def assets(self) -> dict[str, Any]:
        return {"target": asdict(self.target)}

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if "target" not in assets:
            raise UserError("The run was trained on another kind of data than arrays or a table.")
        self.target = Target(**assets["target"])
        self._encode()

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        target, batch = self.target, self.splits[split].load(indices, None)
        is_amount = target.task == "regression"
        truths = target.restored(batch[target.key])
        rows, samples = self._examples[split].rows[indices].tolist(), []
        decisions = decided(target, outputs["prediction"])
        inputs = next(iter(batch.values()))
        for row, given, truth, found in zip(rows, inputs, truths, decisions, strict=True):
            wanted, answer = in_words(target, truth), in_words(target, found)
            is_wrong = None if is_amount or truth.size > target.shape[-1] else wanted != answer
            picture = _as_picture(given)
            if picture is not None:
                picture = captioned([picture], [f"model: {answer}    target: {wanted}"], is_wrong)
            fields: dict[str, Any] = {"row": row, "target": wanted, "prediction": answer}
            samples.append(Sample(picture, fields, is_wrong))
        return samples

    def _inputs(self, examples: Examples) -> Arrays:
        return {"input": examples.inputs}

    def _encode(self) -> None:
        key = self.target.key
        self.splits = {
            name: _InMemory(
                self._inputs(part) | {key: self.target.encoded(part.targets, part.origin)}
            )
            for name, part in self._examples.items()
        }


class _InMemory(Split):
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def __len__(self) -> int:
        return len(next(iter(self._arrays.values())))

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        return {key: array[indices] for key, array in self._arrays.items()}


def examples_of(inputs: Any, targets: Any, names: tuple[str, str]) -> Examples:
    """Checks a pair of arrays, which are called `names` in a message."""
    inputs, targets = model_inputs(np.asarray(inputs), names[0]), np.asarray(targets)
    if not targets.ndim or len(inputs) != len(targets) or not len(inputs):
        raise UserError(
            f"{names[0]} has shape {list(inputs.shape)} and {names[1]} {list(targets.shape)}, but "
            "both should have a row for each example."
        )
    _require_finite(targets, names[1])
    return Examples(inputs, targets, np.arange(len(inputs)), names[1])


def model_inputs(array: Array, name: str) -> Array:
    """Bytes stay bytes, other whole numbers become int32, and the rest float32."""
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise UserError(
            f"{name} holds {array.dtype.name} of shape {list(array.shape)}, but should be one "
            "array of numbers. For text or several inputs, write a model as in docs/tutorial.md."
        )
    fits = array.dtype.kind in "iu" and np.abs(array).max(initial=0) < 2**31
    with np.errstate(over="ignore"):
        if array.dtype != np.uint8:
            array = array.astype(np.int32 if fits else np.float32, copy=False)
    _require_finite(array, name)
    return array[:, None] if array.ndim == 1 else array


def joined(parts: Sequence[Examples]) -> Examples:
    if len(parts) == 1:
        return parts[0]
    shape = parts[0].targets.shape[1:]  # One split's labels may be a column, and another's a list.
    return Examples(
        np.concatenate([part.inputs for part in parts]),
        np.concatenate([part.targets.reshape(-1, *shape) for part in parts]),
        np.concatenate([part.rows for part in parts]),
        parts[0].origin,
    )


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


def classes_of(target: Target, targets: Array, origin: str) -> Array | None:
    """Each example's class, if it has exactly one."""
    has_one = target.task == "classification" and len(target.shape) == 1
    return target.encoded(targets, origin) if has_one else None


def array_keys(examples: Examples, name: Callable[[int], str], **more: Any) -> ExampleKeys:
    inputs, targets = examples.inputs, examples.targets.reshape(len(examples.rows), -1)
    # By value, since the type of an array of texts changes with its longest one.
    of_targets = (
        row_keys(targets) if targets.shape[1] > 1 else text_keys(map(str, targets.tolist()))
    )
    content = row_keys(inputs)
    is_common = common_by_chance(content, of_targets, inputs.reshape(len(inputs), -1).T)
    return ExampleKeys("examples", name, content, targets=of_targets, is_common=is_common, **more)


def digest_of(arrays: Sequence[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        plain = array.astype(str) if array.dtype == object else array
        digest.update(str(plain.shape).encode())
        digest.update(np.ascontiguousarray(plain).data)
    return digest.hexdigest()[:32]


def _require_finite(array: Array, name: str) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        rows = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))
        raise UserError(
            f"{name} is NaN or infinite in {len(rows):,} rows, first in row {rows[0]}. Fill or "
            "drop those."
        )


def _as_picture(values: Array) -> Array | None:
    """For an input that looks like an image, whatever its range."""
    pixels = values[..., None] if values.ndim == 2 else values
    is_image = pixels.ndim == 3 and pixels.shape[-1] in (1, 3) and min(pixels.shape[:2]) >= 8
    if not is_image or max(pixels.shape[:2]) > 4 * min(pixels.shape[:2]):
        return None
    if pixels.dtype != np.uint8:
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    return enlarged(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
