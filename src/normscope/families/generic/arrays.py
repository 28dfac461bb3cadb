"""`data=arrays`: an .npz file with `x_train` and `y_train`, and perhaps other splits."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, rows_of
from normscope.data.holdout import SPLIT_WORDS, split_named
from normscope.data.split_record import recorded
from normscope.data.splitter import SplitOptions
from normscope.data.tables import column_name
from normscope.errors import UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.identifiers import is_named_as_an_identifier
from normscope.families.columns.roles import AUTO, roles_of, without_choices
from normscope.families.generic.source import (
    ArrayData,
    array_keys,
    classes_of,
    examples_of,
    joined,
    split_examples,
)
from normscope.families.generic.targets import Target
from normscope.interface import Array, Arrays

_WANTED = "x_train and y_train, as from np.savez(path, x_train=..., y_train=...)"
_FOR_GENERATED_DATA = SplitOptions(0.1, 0.1, plain_split=True)


def load(
    *,
    root: str,
    task: str | None,
    group: str | None = AUTO,
    order_by: str | None = AUTO,
    **options: Any,
) -> ArrayData:
    arrays = read_arrays(Path(root), f"an .npz file with {_WANTED}")
    return from_arrays(arrays, root, task, SplitOptions(**options), group, order_by)


def from_arrays(
    arrays: Arrays,
    origin: str,
    task: str | None = None,
    options: SplitOptions = _FOR_GENERATED_DATA,
    group: str | None = None,
    order_by: str | None = None,
) -> ArrayData:
    pairs = _pairs(arrays, origin)
    examples = {
        split: examples_of(arrays[x], arrays[y], (f"{x} in {origin}", f"{y} in {origin}"))
        for split, (x, y) in pairs.items()
    }
    for role, shapes in (
        ("inputs", {split: list(part.inputs.shape[1:]) for split, part in examples.items()}),
        ("targets", {s: list(p.targets[0].squeeze().shape) for s, p in examples.items()}),
    ):
        if len(set(map(tuple, shapes.values()))) > 1:
            found = ", ".join(f"{shape} in {split}" for split, shape in shapes.items())
            raise UserError(f"The {role} in {origin} should have one shape, but have {found}.")
    if len({part.inputs.dtype for part in examples.values()}) > 1:
        examples = {s: p._replace(inputs=p.inputs.astype("f4")) for s, p in examples.items()}
    target = Target.of([part.targets for part in examples.values()], task, f"y in {origin}")
    everything = joined(list(examples.values()))
    given = np.repeat(list(examples), [len(part.rows) for part in examples.values()])
    keys = array_keys(
        everything,
        lambda place: f"row {everything.rows[place]} of {pairs[given[place]][0]}",
        classes=classes_of(target, everything.targets, everything.origin),
    )
    if options.plain_split:
        group, order_by = without_choices(group, order_by)
    others = {n: array for n, array in arrays.items() if n not in chain(*pairs.values())}
    keys = _with_groups_and_times(keys, others, given, origin, group, order_by)
    chosen = {}
    for name, places in recorded(keys, split_examples(keys, rows_of(given), options)).items():
        source, *more = set(given[places].tolist())
        # Where possible from the user's own array, whose shape a stored run's fingerprint covers.
        own_rows = everything.rows[places]
        chosen[name] = everything.only(places) if more else examples[source].only(own_rows)
    return ArrayData(chosen, target)


def _with_groups_and_times(
    keys: ExampleKeys,
    others: Arrays,
    given: Array,
    origin: str,
    group: str | None,
    order_by: str | None,
) -> ExampleKeys:
    """`others` are the arrays besides x and y, and `given` has each example's split in the file."""
    cells, names = _as_a_table(others, given, origin)
    for key, name in (("group", group), ("order_by", order_by)):
        if name in others and name not in chain(*names.values()):
            raise UserError(
                f"data.{key} is {name}, which has shape {list(others[name].shape)}, but should "
                f"have a value for each example of x_train. Save the test's as {name}_test."
            )
    plural = next(filter(_is_a_plural_identifier, cells.columns), None)
    roles = roles_of(cells, group, order_by, content=keys.content, usual_group=plural)
    used = [*names.get(roles.group or "", ()), *names.get(roles.order_by or "", ())]
    unused = [name for name in others if name not in used]
    accounting.leave_out("arrays", f"that {origin} holds besides each split's x and y", unused)
    return replace(keys, **roles.split_keys(cells, keys.content))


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
    return Cells(origin, np.arange(len(given)), columns), names


def read_arrays(path: Path, wanted: str) -> Arrays:
    """An .npy file gives one array, called `x`. Nothing is unpickled."""
    accounting.use_files([path])
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"x": loaded}
        with loaded:
            return dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        reason = str(error)
        if "Object arrays" in reason:
            reason = "it holds Python objects, such as rows of different lengths"
        elif "pickle" in reason:
            reason = "it is no NumPy file"
        raise UserError(f"{path} should be {wanted}, but cannot be read: {reason}.") from None


def _pairs(arrays: Mapping[str, object], origin: str) -> dict[str, tuple[str, str]]:
    """By split, the names of its inputs and targets. `X_val` and `test_y` will do too."""
    names: dict[tuple[str, str], str] = {}
    for name in arrays:
        roles = {"x", "y"} & set(re.findall("[a-z]+", name.lower()))
        split = "train" if name.lower() in roles else split_named(name)
        if len(roles) == 1 and split:
            earlier = names.setdefault((split, roles.pop()), name)
            if earlier != name:
                raise UserError(f"{origin} has both {earlier} and {name}. Keep one.")
    splits = dict.fromkeys(split for split, _ in names)
    if not splits:
        raise UserError(f"{origin} should hold {_WANTED}, but has: {some_of(arrays) or 'nothing'}.")
    missing = [f"{role}_{s}" for s in splits for role in "xy" if (s, role) not in names]
    if missing:
        raise UserError(f"{origin} has no {missing[0]}, only: {some_of(arrays)}.")
    return {split: (names[split, "x"], names[split, "y"]) for split in splits}
