"""Comparing a model with reference numbers from its original, through the ordinary import.

A family takes part through a module beside this one, listed in `_FAMILIES`. Its functions
`overrides(hparams)` and `without_model(case)` return None for another family's folder. The first
chooses the model; the second computes a folder that has no hparams.json. It also has `batch(case)`,
`extras(case, ours, model)`, and `generated_weight(name, shape, seed)` if its folders list their
variables in variables.json instead of holding a checkpoint.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from normscope.config.compose import Composer
from normscope.data.text import read_json
from normscope.errors import UserError, some_of
from normscope.inference.tf1_checkpoint import Tf1Checkpoint
from normscope.inference.tf1_import import Imported, import_weights
from normscope.interface import Array, Arrays
from normscope.recording.recorder import record
from normscope.runtime.devices import Devices
from normscope.runtime.objective import Objective
from originals import depth, taskonomy, vqa

_FAMILIES: list[Any] = [depth, taskonomy, vqa]
TOLERANCE = 1e-4
# An array that should be zero, such as an unused gradient, is held to 1e-7 instead.
_SMALLEST_SCALE = 1e-3
_HARDWARE = ("hardware=cpu", "hardware.threads=1")


class Comparison(NamedTuple):
    name: str
    error: float  # max|ours - reference| / max|reference|; infinite if ours is missing.

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCE


def check_folder(folder: Path) -> list[Comparison]:
    if not (folder / "case.npz").is_file():
        raise UserError(f"{folder} has no case.npz, which a reference folder should.")
    with np.load(folder / "case.npz") as file:
        case = dict(file)
    Devices(Composer().compose(_HARDWARE).config.hardware)  # Before TensorFlow makes any tensor.
    if not (folder / "hparams.json").is_file():
        return _check_functions(folder, case)
    hparams = read_json(folder / "hparams.json")
    for family in _FAMILIES:
        overrides = family.overrides(hparams)
        if overrides:
            ours = _run_model(folder, case, family, overrides, hparams)
            return _compare({k: v for k, v in case.items() if not k.startswith("input/")}, ours)
    raise UserError(f"{folder / 'hparams.json'} describes none of the models.")


def not_built(folder: Path) -> list[str]:
    """The folder's arrays for parts of the original that normscope leaves out."""
    prefixes = tuple(prefix for f in _FAMILIES for prefix in getattr(f, "NOT_BUILT", ()))
    with np.load(folder / "case.npz") as file:
        return [name for name in file if name.startswith(prefixes)]


def _check_functions(folder: Path, case: Arrays) -> list[Comparison]:
    """Whatever the family does not read as an input is a result that it must give."""
    for family in _FAMILIES:
        tracked = _TrackedCase(case)
        try:
            ours = family.without_model(tracked)
        except KeyError as error:
            raise UserError(f"{folder / 'case.npz'} lacks {error}.") from None
        if ours is not None:
            inputs = tracked.read - ours.keys() | set(not_built(folder))
            return _compare({k: v for k, v in case.items() if k not in inputs}, ours)
    raise UserError(f"{folder} has no hparams.json, which the reference folder of a model should.")


class _TrackedCase(dict[str, Array]):
    def __init__(self, case: Arrays) -> None:
        super().__init__(case)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Array:
        self.read.add(name)
        return super().__getitem__(name)


def _run_model(
    folder: Path, case: Arrays, family: Any, overrides: list[str], hparams: dict[str, Any]
) -> Arrays:
    config = Composer().compose([*overrides, *_HARDWARE], with_inputs=False).config
    with TemporaryDirectory() as scratch:
        if (folder / "variables.json").is_file():
            shapes = read_json(folder / "variables.json")
            arrays = [family.generated_weight(*item, hparams["seed"]) for item in shapes.items()]
            tensors = [tf.constant(array, tf.float32) for array in arrays]
            names, whole = list(shapes), [""] * len(shapes)
            tf.raw_ops.SaveV2(
                prefix=f"{scratch}/model",
                tensor_names=names,
                shape_and_slices=whole,
                tensors=tensors,
            )
        checkpoint = Tf1Checkpoint(Path(scratch) if any(Path(scratch).iterdir()) else folder)
        imported = import_weights(config, checkpoint)
    if not imported.is_whole:
        report = imported.report
        problems = some_of([*report.fresh, *report.misshapen, *report.unused])
        raise UserError(f"{folder}: the checkpoint and the model differ in {problems}.")

    network, objective = imported.network, Objective(config, imported.network)
    inputs = tf.nest.map_structure(tf.constant, family.batch(case))
    with tf.GradientTape() as tape, record("norms", "end_points") as found:
        outputs = network(inputs, training=False)
        losses = objective.losses(inputs, outputs, training=False)
    ours = {
        f"{prefix}/{name}": np.asarray(value)
        for prefix, group in {"loss": losses, "output": outputs, **found}.items()
        for name, value in group.items()
    }
    if any(name.startswith("grad") for name in case):
        variables = {name: weight.value for name, weight in network.trainable.items()}
        gradients = tape.gradient(losses["total"], variables, unconnected_gradients="zero")
        ours |= _by_source(gradients, imported, checkpoint)
    return ours | family.extras(case, ours, network)


def _by_source(gradients: Arrays, imported: Imported, checkpoint: Tf1Checkpoint) -> Arrays:
    """Cuts each gradient into the checkpoint's own variables."""
    pieces = {}
    for name, gradient in gradients.items():
        flat = tf.convert_to_tensor(gradient).numpy().ravel()
        for part in imported.sources[name]:
            piece, flat = np.split(flat, [np.prod(checkpoint.shapes[part], dtype=int)])
            pieces[f"grad/{part}"] = piece.reshape(checkpoint.shapes[part])
            pieces[f"grad_norm/{part}"] = np.asarray(np.linalg.norm(piece.astype(float)))
    return pieces


def _compare(expected: Arrays, ours: Arrays) -> list[Comparison]:
    return [
        Comparison(name, _error(np.asarray(ours[name]), array) if name in ours else np.inf)
        for name, array in expected.items()
    ]


def _error(ours: Array, expected: Array) -> float:
    if ours.shape != expected.shape:
        return np.inf
    scale = max(np.abs(expected).max(initial=0), _SMALLEST_SCALE)
    return float(np.abs(ours.astype(float) - expected).max(initial=0) / scale)
