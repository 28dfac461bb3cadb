"""`data=arrays`: an .npz file with `x_train` and `y_train`, and perhaps other splits."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from normscope.data import accounting
from normscope.data.holdout import split_named
from normscope.errors import UserError, some_of
from normscope.families.generic.source import ArrayData, examples_of, with_held_out
from normscope.families.generic.targets import Target
from normscope.interface import Arrays

_WANTED = "x_train and y_train, as from np.savez(path, x_train=..., y_train=...)"


def load(
    *, root: str, task: str | None, validation_fraction: float, test_fraction: float
) -> ArrayData:
    arrays = read_arrays(Path(root), f"an .npz file with {_WANTED}")
    return from_arrays(arrays, root, task, validation_fraction, test_fraction)


def from_arrays(
    arrays: Arrays, origin: str, task: str | None, validation: float, test: float
) -> ArrayData:
    examples = {
        split: examples_of(arrays[x], arrays[y], (f"{x} in {origin}", f"{y} in {origin}"))
        for split, (x, y) in _pairs(arrays, origin).items()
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
    return ArrayData(with_held_out(examples, validation, test), target)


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
    unused = [name for name in arrays if name not in names.values()]
    accounting.leave_out("arrays", f"that {origin} holds besides each split's x and y", unused)
    return {split: (names[split, "x"], names[split, "y"]) for split in splits}
