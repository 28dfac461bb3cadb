"""Finding the same examples in the data of two runs, each of which encodes them in its own way."""

import re
from typing import NamedTuple

import numpy as np

from normscope.config.components import spec_of
from normscope.config.schema import Config
from normscope.errors import UserError, some_of
from normscope.interface import Arrays, DataSource
from normscope.review.similarity import FEWEST_EXAMPLES
from normscope.runtime.stored_splits import KEYS_FOR_SPEED, KEYS_THAT_SPLIT

_ENOUGH = 100  # With fewer in one split of both runs, the second's training examples are searched.


class RunData(NamedTuple):
    config: Config
    data: DataSource


class Place(NamedTuple):
    split: str
    row: int

    def load(self, data: DataSource) -> Arrays:
        """A batch of one example."""
        return data.splits[self.split].load(np.array([self.row]), None)


def spread_choice(size: int, most: int) -> list[int]:
    """The same every time, and from all over, since a split may be sorted by class."""
    return sorted(np.random.default_rng(0).permutation(size)[:most].tolist())


def shared_examples(
    first: RunData, second: RunData, split: str, most: int
) -> list[tuple[Place, Place]]:
    """Examples of the first's `split`, with their places in both. Only `split` can be test."""
    sizes = [len(side.data.splits[split]) for side in (first, second)]
    is_same = first.data.fingerprint == second.data.fingerprint and sizes[0] == sizes[1]
    if is_same:
        pairs, is_vouched = [(Place(split, row),) * 2 for row in range(sizes[0])], True
    else:
        own, others = _by_name(first.data, split), _by_name(second.data, split)
        if len(own.keys() & others.keys()) < min(most, _ENOUGH) and "train" in second.data.splits:
            others = _by_name(second.data, "train") | others
        pairs = [(place, others[name]) for name, place in own.items() if name in others]
        # A name such as "example 3 of validation" says nothing of the content.
        are_numbers = all(re.fullmatch(rf"\w+ \d+ of {split}", name) for name in own)
        is_vouched = _have_one_source(first, second) and not are_numbers

    found = []
    for here, there in (pairs[number] for number in spread_choice(len(pairs), most)):
        batches = here.load(first.data), there.load(second.data)
        if _is_unread(here, first.data) or _is_unread(there, second.data):
            continue
        if not (is_same or _are_one_example(*batches, is_vouched)):
            (name,) = first.data.example_names(split, np.array([here.row]))
            problem = f"The two runs do not have the same examples: {name} is another in each."
            raise _refusal(problem, first.config, second.config)
        found.append((here, there))
    if len(found) < FEWEST_EXAMPLES:
        problem = (
            f"The second run has {len(found)} of the first's {sizes[0]:,} {split} examples, but "
            f"CKA needs {FEWEST_EXAMPLES} or more."
        )
        raise _refusal(problem, first.config, second.config)
    return found


def _by_name(data: DataSource, split: str) -> dict[str, Place]:
    names = data.example_names(split, np.arange(len(data.splits[split])))
    return {name: Place(split, row) for row, name in enumerate(names)}


def _is_unread(place: Place, data: DataSource) -> bool:
    return place.row in data.splits[place.split].unread


def _have_one_source(first: RunData, second: RunData) -> bool:
    """Whether a name, such as a file's line, stands for the same example in both."""
    settings, differing = first.config.data, set(_differing_keys(first.config, second.config))
    if first.data.is_generated or settings.get("factory"):  # Any other key may change the content.
        return differing <= {*spec_of(settings).kept, *KEYS_THAT_SPLIT}
    return not differing & {"_target_", "root", "factory"}


def _are_one_example(first: Arrays, second: Arrays, is_vouched: bool) -> bool:
    """Ids and numbers follow a run's vocabulary and scales, but pixels of one size do not."""
    equal = {key: np.array_equal(first[key], second[key]) for key in first.keys() & second.keys()}
    images = [
        key
        for key in equal
        if first[key].dtype == second[key].dtype == np.uint8
        and first[key].shape == second[key].shape
        and first[key].ndim > 3
    ]
    if images:
        return all(equal[key] for key in images)
    return is_vouched or (bool(equal) and all(equal.values()))


def _differing_keys(first: Config, second: Config) -> list[str]:
    keys = (key for key in first.data | second.data if key not in ("spec", *KEYS_FOR_SPEED))
    return [key for key in keys if first.data.get(key) != second.data.get(key)]


def _refusal(problem: str, first: Config, second: Config) -> UserError:
    causes = [
        f"data.{key} ({first.data.get(key)} and {second.data.get(key)})"
        for key in _differing_keys(first, second)
    ]
    if first.choices["data"] != second.choices["data"]:
        causes = [f"data ({first.choices['data']} and {second.choices['data']})"]
    cause = f" They differ in {some_of(causes, 4)}." if causes else ""
    return UserError(
        f"{problem}{cause} To choose the examples yourself, give normscope.similarity two Keras "
        "models and their inputs."
    )
