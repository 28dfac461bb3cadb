"""`data=arrays`: an .npz file with `x_train` and `y_train`, and perhaps other splits."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.array_file import ArrayFile, header_of
from normscope.data.column_names import column_name
from normscope.data.example_keys import ExampleKeys, rows_of
from normscope.data.folders import natural_key
from normscope.data.holdout import SPLIT_WORDS, split_named
from normscope.data.split_record import recorded
from normscope.data.splitter import SplitOptions, Splits, without_empty
from normscope.errors import Problems, UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.identifiers import (
    is_named_as_an_identifier,
    is_named_as_an_individual,
)
from normscope.families.columns.roles import AUTO, roles_of, without_choices
from normscope.families.generic.rows import (
    Examples,
    classes_of,
    examples_of,
    joined,
    keys_of,
    made_alike,
    split_examples,
)
from normscope.families.generic.scales import NO_SCALING, Scaling
from normscope.families.generic.source import ArrayData
from normscope.interface import Array, Arrays

_WANTED = "x_train and y_train, as from np.savez(path, x_train=..., y_train=...)"
_LETTERS = {"inputs": "x", "targets": "y"}
_LONGEST_KEY = 1024  # Bytes. Longer texts are neither groups nor times.
_FOR_GENERATED_DATA = SplitOptions(0.1, 0.1, plain_split=True)

Roles = dict[str, dict[str, str]]  # For inputs, targets and weights: by name, the key in the file.


def load(
    *,
    root: str,
    task: str | None,
    group: str | None = AUTO,
    order_by: str | None = AUTO,
    sample_weight: str | None = AUTO,
    allow_nan: bool = False,
    scale_inputs: bool = False,
    scale_targets: bool = False,
    fill_gaps: bool = False,
    **options: Any,
) -> ArrayData:
    arrays = ArrayFile(Path(root), f"an .npz file with {_WANTED}")
    splitting, scaling = SplitOptions(**options), Scaling(scale_inputs, scale_targets, fill_gaps)
    return from_arrays(
        arrays, root, task, splitting, group, order_by, sample_weight, allow_nan, scaling
    )


def from_arrays(
    arrays: Mapping[str, Array],
    origin: str,
    task: str | None = None,
    options: SplitOptions = _FOR_GENERATED_DATA,
    group: str | None = None,
    order_by: str | None = None,
    sample_weight: str | None = None,
    allow_nan: bool = False,
    scaling: Scaling = NO_SCALING,
) -> ArrayData:
    problems = Problems()
    names = _names_by_split(arrays, origin, sample_weight, problems, plain=options.plain_split)
    reading = {"plain": options.plain_split, "allow_nan": allow_nan or scaling.fills_gaps}
    examples = {}
    for split, roles in names.items():
        with problems.noting():
            examples[split] = _examples_in(arrays, roles, origin, **reading)
    if len(examples) > 1 and len({(*e.inputs, "", *e.targets) for e in examples.values()}) == 1:
        with problems.noting():
            examples = made_alike(examples, origin)
    problems.refuse_if_any()
    everything = joined(list(examples.values()))
    given = np.repeat(list(examples), [len(part.rows) for part in examples.values()])
    firsts = {split: next(iter(roles["inputs"].values())) for split, roles in names.items()}
    keys = keys_of(
        everything,
        lambda place: f"row {everything.rows[place]} of {firsts[given[place]]}",
        classes_of(list(everything.targets.values()), task),
    )
    if options.plain_split:
        group, order_by = without_choices(group, order_by)
    used = {key for roles in names.values() for own in roles.values() for key in own.values()}
    others = [name for name in arrays if name not in used]
    keys, groups = _with_groups_and_times(keys, arrays, others, given, origin, group, order_by)
    chosen = {}
    splits = recorded(keys, split_examples(keys, rows_of(given), options))
    if scaling.fills_gaps:
        splits = _with_finite_targets(splits, everything, keys)
    for name, places in splits.items():
        source, *more = set(given[places].tolist())
        # Where possible from the user's own array, whose shape a stored run's fingerprint covers.
        own_rows = everything.rows[places]
        chosen[name] = everything.only(places) if more else examples[source].only(own_rows)
        if groups is not None:
            chosen[name] = replace(chosen[name], groups=groups[places])
    peeked = None if chosen else everything
    data = ArrayData(chosen, task, peeked, keeps_copies=options.plain_split, scaling=scaling)
    data.is_split_in_time = keys.times is not None and "validation" not in examples
    return data


def _with_finite_targets(splits: Splits, everything: Examples, keys: ExampleKeys) -> Splits:
    """After the splitting, so that the other examples stay in the splits that they had."""
    is_kept = np.ones(len(everything.rows), bool)
    for values in everything.targets.values():
        if values.dtype.kind == "f":
            is_kept &= np.isfinite(values).reshape(len(values), -1).all(axis=1)
    names = map(keys.name, np.flatnonzero(~is_kept).tolist())
    accounting.leave_out("examples", "whose target is NaN or infinite", names)
    return without_empty({name: places[is_kept[places]] for name, places in splits.items()})


def _examples_in(
    arrays: Mapping[str, Array], roles: Roles, origin: str, **reading: bool
) -> Examples:
    """Of one split. `reading` are options of `examples_of`."""
    problems, label = Problems(), partial(_label, roles, origin)
    read: dict[str, Arrays] = {role: {} for role in roles}
    for role, own in roles.items():
        for name, key in own.items():
            with problems.noting():
                read[role][name] = arrays[key]
    with problems.noting():
        examples = examples_of(
            read["inputs"], read["targets"], read["weights"], label, offers_filling=True, **reading
        )
    problems.refuse_if_any()
    return examples


def _label(roles: Roles, origin: str, role: str, name: str) -> str:
    return f"{roles[role][name]} in {origin}"


def _with_groups_and_times(
    keys: ExampleKeys,
    arrays: Mapping[str, Array],
    others: list[str],
    given: Array,
    origin: str,
    group: str | None,
    order_by: str | None,
) -> tuple[ExampleKeys, Array | None]:
    """`others` name the arrays besides x and y. `given` has each example's split in the file.

    Also gives each example's group as a text, if there are groups.
    """
    cells, names = _as_a_table(
        _possible_keys(arrays, others, given, group, order_by), given, origin
    )
    for key, name in (("group", group), ("order_by", order_by)):
        if name in others and name not in chain(*names.values()):
            raise UserError(
                f"data.{key} is {name}, which has shape {list(header_of(arrays, name).shape)}, but "
                f"should have a value for each example of x_train. Save the test's as {name}_test."
            )
    plural = next(filter(_is_a_plural_identifier, cells.columns), None)
    roles = roles_of(cells, group, order_by, content=keys.content, usual_group=plural)
    used = [*names.get(roles.group or "", ()), *names.get(roles.order_by or "", ())]
    unused = [name for name in others if name not in used]
    accounting.leave_out("arrays", f"that {origin} holds besides each split's x and y", unused)
    return replace(keys, **roles.split_keys(cells, keys.content)), roles.group_texts(cells)


def _possible_keys(
    arrays: Mapping[str, Array],
    names: list[str],
    given: Array,
    group: str | None,
    order_by: str | None,
) -> Arrays:
    """Reads only those of `names` that a setting asks for, or that `auto` might choose."""
    asked = {_plain(column_name(name)) for name in (group, order_by) if name and name != AUTO}
    problems, found = Problems(), {}
    for name in names:
        stem, count = _plain(column_name(name)), (given == (split_named(name) or "train")).sum()
        try:
            shape, dtype = header_of(arrays, name)
            is_possible = AUTO in (group, order_by) and dtype.itemsize <= _LONGEST_KEY
            is_wanted = stem in asked or (is_possible and dtype.kind != "V")
            if is_wanted and shape in ((count,), (count, 1)):
                found[name] = arrays[name]
        except UserError as error:
            if stem in asked:
                problems.add(str(error))
            elif group == AUTO and (stem == "group" or is_named_as_an_individual(stem)):
                problems.add(f"{error} Or set data.group=null, if the splits may share its values.")
    problems.refuse_if_any()
    return found


def _is_a_plural_identifier(name: str) -> bool:
    """As arrays are named. scikit-learn calls them `groups`."""
    return name in ("group", "groups") or (name[-1] == "s" and is_named_as_an_identifier(name[:-1]))


def _as_a_table(arrays: Arrays, given: Array, origin: str) -> tuple[Cells, dict[str, list[str]]]:
    """The arrays with a value for each example of a split, and the arrays that make each column.

    `patient_train` and `patient_test` make the column `patient`. A plain name belongs to `train`.
    """
    columns: dict[str, Array] = {}
    names = defaultdict(list)
    for name, array in arrays.items():
        is_own = given == (split_named(name) or "train")
        words = [word for word in column_name(name).split("_") if word not in SPLIT_WORDS]
        if words and array.shape in ((is_own.sum(),), (is_own.sum(), 1)):
            column = columns.setdefault("_".join(words), np.full(len(given), "", object))
            column[is_own] = array.ravel().astype(str)
            names["_".join(words)].append(name)
    return Cells.of(origin, np.arange(len(given)), columns), names


def _names_by_split(
    arrays: Collection[str],
    origin: str,
    sample_weight: str | None,
    problems: Problems,
    *,
    plain: bool,
) -> dict[str, Roles]:
    """With `plain`, a lone input or target has no name."""
    of_weights = "sample_weight" if sample_weight == AUTO else sample_weight
    rivals = defaultdict(list)
    for key in arrays:
        if meaning := _meaning_of(key, of_weights):
            rivals[meaning].append(key)
    found: dict[str, Roles] = defaultdict(lambda: {"inputs": {}, "targets": {}, "weights": {}})
    for (split, role, name), keys in rivals.items():
        # Beside y_test, y_test_predicted is some other array.
        keys = [key for key in keys if _plain(key.partition(".")[0]) in ("x", "y", "")] or keys
        found[split][role][name] = keys[0]
        if len(keys) > 1:
            problems.add(f"{origin} has both {keys[0]} and {keys[1]}. Keep one.")
    if not found:
        raise UserError(f"{origin} should hold {_WANTED}, but has: {some_of(arrays) or 'nothing'}.")
    if sample_weight not in (None, AUTO) and not any(r["weights"] for r in found.values()):
        problems.add(f"data.sample_weight is {sample_weight}, but {origin} has {some_of(arrays)}.")
    for role in _LETTERS:
        names = _names_in_all(found, role, origin, arrays, problems)
        is_lone = plain and len(names) == 1
        for roles in found.values():
            own = roles[role]
            roles[role] = {"" if is_lone else name: own[name] for name in names if name in own}
    for roles in found.values():
        for name, key in roles["weights"].items():
            if name and name not in roles["targets"]:
                problems.add(f"{origin} has {key}, but no targets of the name {name}.")
    return found


def _meaning_of(key: str, of_weights: str | None) -> tuple[str, str, str] | None:
    """The split, the role and the name. `X_val`, `test.y` and `x_train.NAME` will all do."""
    stem, _, name = key.partition(".")
    if stem.lower() in SPLIT_WORDS or (name.lower() in SPLIT_WORDS and not split_named(stem)):
        stem, name = key, ""
    if of_weights and _plain(stem) == _plain(of_weights):
        return split_named(stem) or "train", "weights", name
    words = re.findall("[a-z]+", stem.lower())
    roles = [role for role, letter in _LETTERS.items() if letter in words]
    split = "train" if stem.lower() in _LETTERS.values() else split_named(stem)
    return (split, roles[0], name) if split and len(roles) == 1 else None


def _names_in_all(
    found: dict[str, Roles], role: str, origin: str, keys: Collection[str], problems: Problems
) -> list[str]:
    """Of the inputs or the targets, which every split must have."""
    letter = _LETTERS[role]
    names = sorted({name for roles in found.values() for name in roles[role]}, key=natural_key)
    if "" in names and len(names) > 1:
        problems.add(
            f"{origin} has {letter} both without a name and as {letter}_train.{max(names)}. Give "
            "every one a name."
        )
        return names
    if not names and role == "inputs":
        names = [""]
    for split, roles in found.items():
        if missing := [f"{letter}_{split}.{name}" for name in names if name not in roles[role]]:
            lacking = some_of(key.rstrip(".") for key in missing)
            problems.add(f"{origin} has no {lacking}, only: {some_of(keys)}.")
    return names


def _plain(name: str) -> str:
    words = [word for word in re.findall("[a-z]+", name.lower()) if word not in SPLIT_WORDS]
    return "_".join(words).removesuffix("s")
