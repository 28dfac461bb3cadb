"""`data=arrays`: an .npz file with `x_train` and `y_train`, and perhaps other splits."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, rows_of
from normscope.data.holdout import SPLIT_WORDS, split_named
from normscope.data.splitter import SplitOptions
from normscope.data.tables import column_name
from normscope.errors import UserError, some_of
from normscope.families.columns.cells import Cells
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
    others = {n: array for n, array in arrays.items() if n not in chain(*pairs.values())}
    cells, names = _as_a_table(others, given, origin)
    if options.plain_split:
        group, order_by = without_choices(group, order_by)
    roles = roles_of(cells, group, order_by)
    used = [*names.get(roles.group or "", ()), *names.get(roles.order_by or "", ())]
    unused = [name for name in others if name not in used]
    accounting.leave_out("arrays", f"that {origin} holds besides each split's x and y", unused)
    content, is_common = array_keys(everything.inputs, everything.targets)
    keys = ExampleKeys(
        "examples",
        lambda place: f"row {everything.rows[place]} of {pairs[given[place]][0]}",
        content,
        classes=classes_of(target, everything.targets, everything.origin),
        is_common=is_common,
        **roles.split_keys(cells, content),
    )
    splits = split_examples(keys, rows_of(given), options)
    # From the user's own arrays, whose shapes and types a stored run's fingerprint covers.
    starts = {name: np.argmax(given == name) for name in examples}
    chosen = {}
    for name, places in splits.items():
        source = given[places[0]]
        is_from_one = (given[places] == source).all()
        own = (examples[source], places - starts[source]) if is_from_one else (everything, places)
        chosen[name] = own[0].only(own[1])
    return ArrayData(chosen, target)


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
