"""A reference folder's weights, as a TensorFlow 1 checkpoint."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.config.compose import Composer
from normscope.config.schema import Config
from normscope.data.text import read_json
from normscope.errors import UserError, some_of
from normscope.inference.tf1_import import Imported, import_weights
from normscope.interface import Array
from normscope.tf1_checkpoint import Tf1Checkpoint

HARDWARE = ("hardware=cpu", "hardware.threads=1")


def config_of(*overrides: str) -> Config:
    return Composer().compose([*overrides, *HARDWARE], with_inputs=False).config


def generated_weight(name: str, shape: list[int], seed: int) -> Array:
    """The rule by which folders with a variables.json stand for large checkpoints."""
    random, role = (
        np.random.RandomState((zlib.crc32(name.encode()) + seed) % 2**32),
        name.rpartition("/")[2],
    )
    if role == "gamma":
        return random.uniform(0.7, 1.1, shape) * (0.25 if "bottleneck_v1/conv3/" in name else 1)
    if role == "moving_variance":
        return random.uniform(0.5, 1.5, shape)
    if len(shape) == 1:
        return random.standard_normal(shape) * 0.1
    gain = 1 if len(shape) == 2 or role == "pointwise_weights" else 4 if "/deconv" in name else 2
    fan_in = np.prod(shape[:2] if role.startswith("depthwise_") else shape[:-1])
    return random.standard_normal(shape) * np.sqrt(gain / fan_in)


@contextmanager
def checkpoint_in(
    folder: Path, hparams: Mapping[str, Any], rule: Any = generated_weight
) -> Iterator[Tf1Checkpoint]:
    if not (folder / "variables.json").is_file():
        yield Tf1Checkpoint(folder)
        return
    shapes = read_json(folder / "variables.json")
    with TemporaryDirectory() as scratch:
        tf.raw_ops.SaveV2(
            prefix=f"{scratch}/model",
            tensor_names=list(shapes),
            shape_and_slices=[""] * len(shapes),
            tensors=[
                tf.constant(rule(*item, hparams["seed"]), tf.float32) for item in shapes.items()
            ],
        )
        yield Tf1Checkpoint(Path(scratch))


def imported_whole(config: Config, checkpoint: Tf1Checkpoint) -> Imported:
    imported = import_weights(config, checkpoint)
    if not imported.is_whole:
        report = imported.report
        problems = some_of([*report.fresh, *report.misshapen, *report.unused])
        raise UserError(f"The folder's checkpoint and the model differ in {problems}.")
    return imported


def assign(
    weights: Mapping[str, Any], sources: Mapping[str, str], checkpoint: Tf1Checkpoint
) -> None:
    """`sources` has the checkpoint's name for each of ours."""
    for name, source in sources.items():
        weights[name].assign(checkpoint.read([source]).reshape(weights[name].shape))


def gradients_by_source(
    tape: tf.GradientTape,
    loss: Any,
    weights: Mapping[str, Any],
    sources: Mapping[str, str],
    prefix: str,
) -> dict[str, Any]:
    variables = {prefix + source: weights[name].value for name, source in sources.items()}
    found = tape.gradient(loss, variables, unconnected_gradients="zero")
    return {name: tf.convert_to_tensor(gradient) for name, gradient in found.items()}
