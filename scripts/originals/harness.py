"""Comparing a model with reference numbers from its original, through the ordinary import.

A family takes part through a module beside this one, listed in `_FAMILIES`. Its functions
`overrides(hparams)` and `without_model(case)` return None for another family's folder. The first
chooses the model; the second computes a folder that has no hparams.json. It also has `batch(case)`,
`extras(case, ours, model)`, and `generated_weight(name, shape, seed)` if it has a rule of its own
for folders that list their variables in variables.json.

A folder whose hparams.json names one of `_SYSTEMS` is computed whole by that function.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from normscope.data.text import read_json
from normscope.errors import UserError
from normscope.inference.tf1_import import Imported
from normscope.interface import Array, Arrays
from normscope.measuring.recorder import record
from normscope.runtime.devices import Devices
from normscope.runtime.objective import Objective
from normscope.tf1_checkpoint import Tf1Checkpoint
from originals import adversarial, backbones, depth, methods, sequences, taskonomy, vqa
from originals.checkpoints import checkpoint_in, config_of, generated_weight, imported_whole

_FAMILIES: list[Any] = [depth, taskonomy, vqa]
_SYSTEMS = methods.SYSTEMS | adversarial.SYSTEMS | backbones.SYSTEMS | sequences.SYSTEMS
TOLERANCE = 1e-4
# An array that should be zero, such as an unused gradient, is held to 1e-7 instead.
_SMALLEST_SCALE = 1e-3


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
    Devices(config_of().hardware)  # Before TensorFlow makes any tensor.
    if not (folder / "hparams.json").is_file():
        return _check_functions(folder, case)
    hparams = read_json(folder / "hparams.json")
    expected = {name: array for name, array in case.items() if not name.startswith("input/")}
    if hparams.get("system") in _SYSTEMS:
        with checkpoint_in(folder, hparams) as checkpoint:
            return _compare(expected, _SYSTEMS[hparams["system"]](case, hparams, checkpoint))
    for family in _FAMILIES:
        overrides = family.overrides(hparams)
        if overrides:
            return _compare(expected, _run_model(folder, case, family, overrides, hparams))
    raise UserError(f"{folder / 'hparams.json'} describes none of the models.")


def _check_functions(folder: Path, case: Arrays) -> list[Comparison]:
    """Whatever the family does not read as an input is a result that it must give."""
    for family in _FAMILIES:
        tracked = _TrackedCase(case)
        try:
            ours = family.without_model(tracked)
        except KeyError as error:
            raise UserError(f"{folder / 'case.npz'} lacks {error}.") from None
        if ours is not None:
            inputs = tracked.read - ours.keys()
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
    config = config_of(*overrides)
    with checkpoint_in(
        folder, hparams, getattr(family, "generated_weight", generated_weight)
    ) as checkpoint:
        imported = imported_whole(config, checkpoint)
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
