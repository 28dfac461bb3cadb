"""`data=dataset`: the `tf.data` pipelines that a function of the user's returns."""

import logging
from collections.abc import Iterator, Mapping
from itertools import compress, islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.data import accounting
from normscope.data.example_keys import row_keys, rows_of
from normscope.data.holdout import split_named
from normscope.data.splitter import SplitOptions, divide
from normscope.errors import UserError, warn_once
from normscope.families.generic.factories import Factory
from normscope.families.generic.source import (
    ArrayData,
    Examples,
    array_keys,
    digest_of,
    examples_of,
    joined,
)
from normscope.families.generic.targets import Target
from normscope.interface import Array, Arrays, Stream

log = logging.getLogger(__name__)

_PEEKED = 2048  # Training examples that tell the task, and whether the pipeline repeats.
_CHUNK = 64
_MOST_BYTES = 2**32  # Of a split that is scored, which is held in memory.

Pair = tuple[Any, Any]  # A batch's inputs and targets.


def load(
    *,
    factory: str,
    folder: str,
    arguments: Mapping[str, Any],
    task: str | None,
    num_classes: int | None,
    batched: bool | None,
    plain_split: bool = False,
) -> ArrayData:
    """With `plain_split`, training takes the pipeline's examples just as they come."""
    pipelines = Pipelines(Factory("data", factory, folder, arguments), batched)
    made, again = pipelines.make(0, reseeds=True), pipelines.make(0, reseeds=True)
    peeked, repeated = (pipelines.read(one["train"], "train", _PEEKED) for one in (made, again))
    repeats = digest_of(peeked[:2]) == digest_of(repeated[:2])
    scored = {name: pipelines.read(made[name], name) for name in made if name != "train"}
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
    held_out, buffer = np.zeros(0, np.uint64), 0
    if not plain_split:
        scored, held_out = _scored_and_held_out(peeked, scored, pipelines.label)
        buffer = _buffer_for_the_seed(pipelines, made["train"], peeked)
    parts = [part.targets for part in (peeked, *scored.values())]
    target = Target.of(parts, "classification" if num_classes else task, peeked.origin)
    if num_classes:
        if task not in (None, "classification") or target.classes or target.shape[-1] > num_classes:
            raise UserError(f"data.num_classes is {num_classes}, but the targets do not fit that.")
        target.shape[-1] = num_classes
    if not scored:
        log.warning("%s gives only training data, so nothing is scored.", pipelines.label)
    data = ArrayData(scored, target)
    data.stream = DatasetStream(pipelines, data, repeats, held_out, buffer)
    if repeats:
        data.fingerprint = digest_of([np.array([data.fingerprint]), *peeked[:2]])
    return data


def _scored_and_held_out(
    peeked: Examples, scored: dict[str, Examples], label: str
) -> tuple[dict[str, Examples], Array]:
    """The splits to score, and the keys of their inputs, which training must pass over."""
    parts = {"train": peeked, **scored}
    if len({(part.inputs.shape[1:], part.inputs.dtype) for part in parts.values()}) > 1:
        return scored, np.zeros(0, np.uint64)
    everything = joined(list(parts.values()))
    given = np.repeat(list(parts), [len(part.rows) for part in parts.values()])
    keys = array_keys(everything, lambda place: f"number {everything.rows[place]} of {label}")
    splits = divide(keys, rows_of(given), SplitOptions(0, 0))
    kept = {
        name: scored[name].only(everything.rows[splits[name]]) for name in scored if name in splits
    }
    return kept, keys.unless_common(keys.content)[given != "train"]


def _buffer_for_the_seed(pipelines: "Pipelines", train: Any, peeked: Examples) -> int:
    """How many examples are shuffled again, so that the order follows from the run's seed."""
    if pipelines.is_made_each_epoch:
        return 0
    if digest_of(pipelines.read(train, "train", _PEEKED)[:2]) == digest_of(peeked[:2]):
        accounting.say("The training pipeline has one order in every pass, and so for every seed.")
        return 0
    return len(peeked.rows)


class Pipelines:
    def __init__(self, factory: Factory, batched: bool | None) -> None:
        self._factory, self._batched, self.label = factory, batched, factory.label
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
            size += chunk[0].nbytes
            if limit and size > _MOST_BYTES / 16:
                break
            if size > _MOST_BYTES or dataset.take(limit or -1).cardinality() == -1:
                raise UserError(
                    f"The {split} data of {self.label} is endless or over 4 GB, but is held in "
                    "memory. Shorten it with take(...)."
                )
        if not chunks:
            raise UserError(f"The {split} data of {self.label} is empty.")
        return self.checked([np.concatenate(part) for part in zip(*chunks, strict=True)], split)

    def batches(self, dataset: Any) -> Iterator[Pair]:
        try:
            yield from dataset.as_numpy_iterator()
        except tf.errors.OpError as error:
            raise UserError(f"The pipeline of {self.label} fails: {error.message}") from None

    def checked(self, pair: Any, split: str) -> Examples:
        names = (f"the {split} input of {self.label}", f"the {split} target of {self.label}")
        return examples_of(pair[0], pair[1], names)

    def _of_examples(self, dataset: Any) -> Any:
        specs = dataset.element_spec
        is_pair = isinstance(specs, tuple) and len(specs) == 2
        if not is_pair or not all(isinstance(spec, tf.TensorSpec) for spec in specs):
            raise UserError(f"{self.label} gives {specs}, but should give (input, target) tensors.")
        leading = [spec.shape[0] if spec.shape.rank else 0 for spec in specs]
        if self._batched is None and leading[0] == leading[1] and leading[0] not in (None, 0):
            raise UserError(
                f"The inputs and targets of {self.label} both have {leading[0]} rows. Set "
                "data.batched=true if those are examples, or data.batched=false if they are not."
            )
        is_batched = leading == [None, None] if self._batched is None else self._batched
        options = tf.data.Options()
        options.deterministic = True
        return (dataset.unbatch() if is_batched else dataset).with_options(options)


class DatasetStream(Stream):
    """A position is the number of batches so far. Going back to it reads those again."""

    def __init__(
        self, pipelines: Pipelines, data: ArrayData, repeats: bool, held_out: Array, buffer: int
    ) -> None:
        self._pipelines, self._data, self._repeats = pipelines, data, repeats
        self._held_out, self._buffer = set(held_out.tolist()), buffer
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
        pairs = self._pipelines.batches(dataset.batch(batch_size, drop_remainder=True).prefetch(1))
        if self._held_out:
            pairs = self._without_held_out(pairs, batch_size)
        if done:
            log.info("Reading %d batches again, to reach the stream's position.", done)
            if _ends_of(next(islice(pairs, done - 1, None), ())) != last:
                log.warning("The pipeline gave other data this time, so the run goes on inexactly.")
        for number, pair in enumerate(pairs, start=done + 1):
            examples, target = self._pipelines.checked(pair, "train"), self._data.target
            try:
                encoded = target.encoded(examples.targets, examples.origin)
            except UserError as error:
                raise UserError(f"{error} data.num_classes allows for rare ones.") from None
            reached = [number, _ends_of(pair)] if self._repeats else None
            yield {"input": examples.inputs, target.key: encoded}, reached

    def _without_held_out(self, pairs: Iterator[Pair], size: int) -> Iterator[Pair]:
        """Whole batches again. Only the first examples could be looked through beforehand."""
        waiting: list[tuple[Any, Any]] = []
        for pair in pairs:
            keys = row_keys(self._pipelines.checked(pair, "train").inputs)
            is_kept = [key not in self._held_out for key in keys.tolist()]
            if all(is_kept) and not waiting:
                yield pair
                continue
            warn_once(
                f"Training passes over the examples of {self._pipelines.label} that are in its "
                "validation or test data too."
            )
            waiting += compress(zip(*pair, strict=True), is_kept)
            if len(waiting) >= size:
                inputs, targets = zip(*waiting[:size], strict=True)
                del waiting[:size]
                yield np.array(inputs), np.array(targets)


def _distinct(examples: Examples) -> set[int]:
    return set(row_keys(examples.inputs).tolist())


def _ends_of(pair: Any) -> str:
    """A digest of a batch's first and last example, which is enough to tell it from another."""
    return digest_of([part[[0, -1]] for part in pair])
