"""`data=dataset`: the `tf.data` pipelines that a function of the user's returns."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.data import accounting
from normscope.data.holdout import split_named
from normscope.errors import UserError, some_of, warn_once
from normscope.families.generic.entries import flattened
from normscope.families.generic.expectations import Expectation
from normscope.families.generic.factories import Factory
from normscope.families.generic.rows import (
    Examples,
    digest_of,
    examples_of,
    input_keys,
    made_alike,
    without_copies,
)
from normscope.families.generic.scales import Scaling
from normscope.families.generic.source import ArrayData
from normscope.families.generic.targets import Target
from normscope.interface import Array, Arrays, Stream

log = logging.getLogger(__name__)

_PEEKED = 2048  # Training examples that tell the task, and whether the pipeline repeats.
_CHUNK = 64
_MOST_BYTES = 2**32  # Of a split that is scored, which is held in memory.

Batch = tuple[Any, ...]  # As a pipeline gives it: the inputs, and then any targets and weights.


def load(
    *,
    factory: str,
    folder: str,
    arguments: Mapping[str, Any],
    task: str | None,
    num_classes: int | None,
    batched: bool | None,
    plain_split: bool = False,
    allow_nan: bool = False,
    scale_inputs: bool = False,
    scale_targets: bool = False,
) -> ArrayData:
    """With `plain_split`, training takes the pipeline's examples just as they come."""
    pipelines = Pipelines(
        Factory("data", factory, folder, arguments), batched, plain=plain_split, allow_nan=allow_nan
    )
    made, again = pipelines.make(0, reseeds=True), pipelines.make(0, reseeds=True)
    peeked, repeated = (pipelines.read(one["train"], "train", _PEEKED) for one in (made, again))
    repeats = digest_of(peeked.arrays()) == digest_of(repeated.arrays())
    scored = {name: pipelines.read(made[name], name) for name in made if name != "train"}
    is_whole = len(peeked.rows) < _PEEKED and not pipelines.is_made_each_epoch
    is_whole = is_whole and not any(pipelines.batches(again["train"].skip(len(peeked.rows))))
    if pipelines.is_made_each_epoch:
        again = pipelines.make(1, reseeds=False)
    for name, examples in scored.items():
        own = _distinct(examples)
        may_vary = pipelines.is_made_each_epoch or not repeats
        if may_vary and own != _distinct(pipelines.read(again[name], name)):
            raise UserError(
                f"{pipelines.label} gives other {name} examples each time that it is called, so "
                "training might see them. Split with a fixed seed."
            )
        if not plain_split and own != _distinct(pipelines.read(made[name], name)):
            raise UserError(
                f"The {name} data of {pipelines.label} has other examples in each pass, so "
                "training might see them. A shuffle before take and skip needs "
                f"reshuffle_each_iteration=False, and {name} examples should be neither "
                "shuffled nor augmented."
            )
    held_out, buffer = set[int](), 0
    if not plain_split:
        buffer = _buffer_for_the_seed(pipelines, made["train"], peeked)
    # Inputs of other shapes, such as training's smaller crops, cannot be copies.
    shapes = {tuple(a.shape[1:] for a in e.inputs.values()) for e in (peeked, *scored.values())}
    keeps_copies = plain_split or len(shapes) > 1
    if not keeps_copies:
        scored = made_alike({"train": peeked, **scored}, pipelines.label)
        peeked = scored.pop("train")
        pipelines.example = peeked.only(np.zeros(1, int))
        scored, held_out = without_copies({"train": peeked, **scored})
        scored.pop("train", None)
    if not scored:
        log.warning("%s gives only training data, so nothing is scored.", pipelines.label)
    scaling = Scaling(scale_inputs, scale_targets)
    data = _StreamedData(scored, task, peeked, num_classes, keeps_copies, scaling)
    data.numbers_from_zero = not (is_whole or num_classes)
    data.held_out, data.stream = held_out, DatasetStream(pipelines, data, repeats, buffer)
    if repeats:
        data.fingerprint = digest_of([np.array([data.fingerprint]), *peeked.arrays()])
    return data


class _StreamedData(ArrayData):
    """Only the first training examples are known, which may lack the last classes."""

    def __init__(
        self,
        scored: dict[str, Examples],
        task: str | None,
        peeked: Examples,
        classes: int | None,
        keeps_copies: bool,
        scaling: Scaling,
    ) -> None:
        if classes and (task not in (None, "classification") or len(peeked.targets) != 1):
            raise UserError(f"data.num_classes is {classes}, but the targets do not fit that.")
        task = "classification" if classes else task
        super().__init__(scored, task, peeked, keeps_copies=keeps_copies, scaling=scaling)
        self._classes = classes

    def _target(self, sources: Sequence[str], expected: Expectation | None) -> Target:
        target, classes = super()._target(sources, expected), self._classes
        if classes:
            target = target.numbered_from_zero(classes)
            if target.shape[-1] > classes or 0 < len(target.classes) < classes:
                raise UserError(
                    f"data.num_classes is {classes}, but the targets do not fit that: their "
                    f"classes are {some_of(target.names)}. Set data.num_classes=null."
                )
        if target.task == "classification" and not (target.classes or target.is_one_hot):
            is_told = expected and expected.says_the_task and not expected.follows_the_data
            width = expected.shape[-1] if expected and is_told and expected.shape else 0
            target.shape[-1] = classes or max(target.shape[-1], width)
        return target


def _buffer_for_the_seed(pipelines: "Pipelines", train: Any, peeked: Examples) -> int:
    """How many examples are shuffled again, so that the order follows from the run's seed."""
    if pipelines.is_made_each_epoch:
        return 0
    if digest_of(pipelines.read(train, "train", _PEEKED).arrays()) == digest_of(peeked.arrays()):
        accounting.say("The training pipeline has one order in every pass, and so for every seed.")
        return 0
    return len(peeked.rows)


class Pipelines:
    def __init__(self, factory: Factory, batched: bool | None, **reading: bool) -> None:
        """`reading` are options of `examples_of`."""
        self._factory, self._batched, self.label = factory, batched, factory.label
        self._reading = reading
        self.example: Examples | None = None  # With the arrays and types that all splits have.
        self.is_made_each_epoch = factory.takes("epoch_seed")

    def make(self, epoch_seed: int, *, reseeds: bool) -> dict[str, Any]:
        """By split, as single examples.

        The global seeds are always 0, so that a factory that splits at random always splits alike.
        """
        if reseeds:
            keras.utils.set_random_seed(0)
        made = self._factory(epoch_seed=epoch_seed)
        if not isinstance(made, Mapping):
            listed = made if isinstance(made, list | tuple) else [made]
            made = dict(zip(("train", "validation", "test", "more"), listed, strict=False))
        named = {split_named(str(name)) or "": dataset for name, dataset in made.items()}
        are_datasets = all(isinstance(dataset, tf.data.Dataset) for dataset in named.values())
        if "train" not in named or "" in named or len(named) < len(made) or not are_datasets:
            found = ", ".join(f"{type(value).__name__} as {name}" for name, value in made.items())
            raise UserError(
                f"{self.label} returned {found}, but should return a tf.data.Dataset, or a dict of "
                "them with train, validation and test."
            )
        return {name: self._of_examples(dataset) for name, dataset in named.items()}

    def read(self, dataset: Any, split: str, limit: int | None = None) -> Examples:
        chunks, size = [], 0
        for chunk in self.batches(dataset.take(limit or -1).batch(_CHUNK)):
            chunks.append(chunk)
            size += sum(map(_bytes_in, flattened(chunk[0]).values()))
            if limit and size > _MOST_BYTES / 16:
                break
            if size > _MOST_BYTES or dataset.take(limit or -1).cardinality() == -1:
                raise UserError(
                    f"The {split} data of {self.label} is endless or over 4 GB, but is held in "
                    "memory. Shorten it with take(...)."
                )
        if not chunks:
            raise UserError(f"The {split} data of {self.label} is empty.")
        try:
            whole = _concatenated(chunks)
        except ValueError:
            raise self._of_several_shapes() from None
        return self.checked(whole, split)

    def batches(self, dataset: Any) -> Iterator[Batch]:
        try:
            yield from dataset.as_numpy_iterator()
        except tf.errors.OpError as error:
            if "Cannot batch tensors with different shapes" in error.message:
                raise self._of_several_shapes() from None
            raise UserError(f"The pipeline of {self.label} fails: {error.message}") from None

    def checked(self, batch: Batch, split: str) -> Examples:
        def label(role: str, name: str) -> str:
            return " ".join(filter(None, ("the", split, role[:-1], name, "of", self.label)))

        inputs, targets, weights = (
            {} if p is None else flattened(p) for p in (*batch, None, None)[:3]
        )
        return examples_of(inputs, targets, weights, label, **self._reading)

    def _of_several_shapes(self) -> UserError:
        return UserError(
            f"The examples of {self.label} have different shapes, but should all have one. Pad "
            "them to one length, as with padded_batch(size, padded_shapes=...)."
        )

    def _of_examples(self, dataset: Any) -> Any:
        if not isinstance(dataset.element_spec, tuple):
            dataset = dataset.map(lambda inputs: (inputs,))
        specs = tf.nest.flatten(dataset.element_spec)
        are_tensors = all(isinstance(spec, tf.TensorSpec) for spec in specs)
        if len(dataset.element_spec) > 3 or not are_tensors:
            raise UserError(
                f"{self.label} gives {dataset.element_spec}, but should give inputs, (inputs, "
                "targets) or (inputs, targets, weights), as dense tensors, perhaps in dicts."
            )
        leading = [spec.shape[0] if spec.shape.rank else 0 for spec in specs]
        if self._batched is None and len(set(leading)) == 1 and leading[0] not in (None, 0):
            raise UserError(
                f"The inputs and targets of {self.label} both have {leading[0]} rows. Set "
                "data.batched=true if those are examples, or data.batched=false if they are not."
            )
        is_batched = set(leading) == {None} if self._batched is None else self._batched
        options = tf.data.Options()
        options.deterministic = True
        return (dataset.unbatch() if is_batched else dataset).with_options(options)


class DatasetStream(Stream):
    """A position is the number of batches so far. Going back to it reads those again."""

    def __init__(self, pipelines: Pipelines, data: ArrayData, repeats: bool, buffer: int) -> None:
        self._pipelines, self._data, self._repeats = pipelines, data, repeats
        self._buffer = buffer
        self._was_read = False

    def read(self, batch_size: int, seed: int, position: Any) -> Iterator[tuple[Arrays, Any]]:
        is_one_pass = not self._pipelines.is_made_each_epoch
        # Seeding empties TensorFlow's caches, which must not happen at each epoch.
        dataset = self._pipelines.make(seed, reseeds=is_one_pass or not self._was_read)["train"]
        self._was_read = True
        if self._buffer:
            dataset = dataset.shuffle(self._buffer, seed)
        dataset = dataset.repeat() if is_one_pass else dataset
        done, last = position or (0, None)
        batches = self._pipelines.batches(
            dataset.batch(batch_size, drop_remainder=True).prefetch(1)
        )
        if self._data.held_out:
            batches = self._without_held_out(batches, batch_size)
        if done:
            log.info("Reading %d batches again, to reach the stream's position.", done)
            if _ends_of(next(islice(batches, done - 1, None), ())) != last:
                log.warning("The pipeline gave other data this time, so the run goes on inexactly.")
        for number, given in enumerate(batches, start=done + 1):
            examples = self._examples_in(given)
            try:
                batch = self._data.batch_of(examples)
            except UserError as error:
                way = "data.num_classes allows for rare ones."
                if any(target.classes for target in self._data.targets.values()):
                    way = (
                        f"Let each class occur in validation or in the first {_PEEKED:,} examples."
                    )
                raise UserError(f"{error} {way}") from None
            yield batch, [number, _ends_of(given)] if self._repeats else None

    def _examples_in(self, batch: Batch) -> Examples:
        examples = self._pipelines.checked(batch, "train")
        if self._pipelines.example is None:
            return examples
        both = {"its first examples": self._pipelines.example, "later ones": examples}
        return made_alike(both, self._pipelines.label)["later ones"]

    def _without_held_out(self, batches: Iterator[Batch], size: int) -> Iterator[Batch]:
        """Whole batches again. Only the first examples could be looked through beforehand."""
        waiting: list[Batch] = []  # Single examples.
        for batch in batches:
            keys = input_keys(self._examples_in(batch).with_inputs(self._data.input_names)).tolist()
            kept = [place for place, key in enumerate(keys) if key not in self._data.held_out]
            if len(kept) == size and not waiting:
                yield batch
                continue
            warn_once(
                f"Training passes over the examples of {self._pipelines.label} that are in its "
                "validation or test data too."
            )
            waiting += [tf.nest.map_structure(itemgetter([place]), batch) for place in kept]
            if len(waiting) >= size:
                yield _concatenated(waiting[:size])
                del waiting[:size]


def _concatenated(batches: Sequence[Batch]) -> Batch:
    return tuple(tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches))


def _distinct(examples: Examples) -> set[int]:
    return set(input_keys(examples).tolist())


def _bytes_in(array: Array) -> int:
    return sum(map(len, array.flat)) if array.dtype == object else array.nbytes


def _ends_of(batch: Batch) -> str:
    """A digest of a batch's first and last example, which is enough to tell it from another."""
    return digest_of([part[[0, -1]] for part in tf.nest.flatten(batch)])
