"""Comparing a model with reference numbers from its original, through the ordinary import.

A family takes part through the module `reference` beside its name map, which has
`model_settings(hparams)`, `batch(case)` and `extras(inputs, outputs)`.
"""

import json
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from normscope.config.compose import Composer
from normscope.data.text import read_json
from normscope.errors import UserError, some_of
from normscope.inference.tf1_checkpoint import Tf1Checkpoint
from normscope.inference.tf1_import import Imported, import_weights, name_map
from normscope.interface import Array, Arrays
from normscope.recording.recorder import record
from normscope.training.objective import Objective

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
    for name in ("hparams.json", "case.npz"):
        if not (folder / name).is_file():
            raise UserError(f"{folder} has no {name}, which a reference folder should.")
    hparams, composer = read_json(folder / "hparams.json"), Composer()
    if hparams.get("model") not in composer.options("model"):
        raise UserError(
            f"{folder / 'hparams.json'} should name one of the models "
            f"{some_of(composer.options('model'))}, but has model={hparams.get('model')}."
        )
    choices = [f"model={hparams['model']}", "hardware=cpu", "hardware.threads=1"]
    package = name_map(composer.compose(choices).config).__package__
    family = import_module(f"{package}.reference")
    settings = [f"model.{k}={json.dumps(v)}" for k, v in family.model_settings(hparams).items()]
    config = composer.compose([*choices, *settings]).config
    checkpoint = Tf1Checkpoint(folder)
    imported = import_weights(config, checkpoint)
    if not imported.is_whole:
        report = imported.report
        problems = some_of([*report.fresh, *report.misshapen, *report.unused])
        raise UserError(f"{folder}: the checkpoint and the model differ in {problems}.")

    with np.load(folder / "case.npz") as file:
        case = dict(file)
    inputs = tf.nest.map_structure(tf.constant, family.batch(case))
    variables = {name: weight.value for name, weight in imported.network.trainable.items()}
    with tf.GradientTape() as tape, record("norms") as found:
        outputs = imported.network(inputs, training=False)
        terms = Objective(config, imported.network).terms(inputs, outputs, training=False)
        loss = sum(tf.math.divide_no_nan(*term) for term in terms.values())
    ours = {
        "loss/total": loss,
        **{f"output/{name}": value for name, value in outputs.items()},
        **{f"norms/{name}": value for name, value in found["norms"].items()},
        **_by_source(
            tape.gradient(loss, variables, unconnected_gradients="zero"), imported, checkpoint
        ),
        **family.extras(inputs, outputs),
    }
    return [
        Comparison(name, _error(np.asarray(ours[name]), expected) if name in ours else np.inf)
        for name, expected in case.items()
        if not name.startswith("input/")
    ]


def _by_source(gradients: Arrays, imported: Imported, checkpoint: Tf1Checkpoint) -> Arrays:
    """Cuts each gradient into the checkpoint's own variables."""
    pieces = {}
    for name, gradient in gradients.items():
        flat = tf.convert_to_tensor(gradient).numpy().ravel()
        for part in imported.sources[name]:
            piece, flat = np.split(flat, [np.prod(checkpoint.shapes[part], dtype=int)])
            pieces[f"grad/{part}"] = piece.reshape(checkpoint.shapes[part])
    return pieces


def _error(ours: Array, expected: Array) -> float:
    if ours.shape != expected.shape:
        return np.inf
    scale = max(np.abs(expected).max(initial=0), _SMALLEST_SCALE)
    return float(np.abs(ours - expected).max(initial=0) / scale)
