"""One call of Keras' `fit`, carried out under `watch` or under `train`.

`train` takes the compiled loss, optimizer and schedule, and as many steps as `fit` would. It always
shuffles, has no short batches, and draws the rows of a `validation_split` itself. In both ways the
model ends with its last weights.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from normscope.config.compose import Composer
from normscope.errors import UserError
from normscope.runs.directory import RunDirectory

_QUIET = ("logger=local", "logger.samples=0", "hardware.threads=1")
_EVALUATIONS = 8

factory: Callable[[], Any]  # The current program's `make`, where `model.factory` can name it.


class RefusedError(Exception):
    """`train` stopped with a message before its first step."""


def under_watch(model: Any, watcher: Any, x: Any, y: Any, **arguments: Any) -> None:
    arguments["callbacks"] = [*arguments.get("callbacks", ()), watcher]
    model.fit(**for_fit(x, y, **arguments))


def for_fit(x: Any, y: Any, **arguments: Any) -> dict[str, Any]:
    """The keyword arguments of a quiet `fit`."""
    if "validation_data" in arguments:
        arguments["validation_data"] = _for_keras(arguments["validation_data"])
    return {"x": _for_keras(x), "y": y, "verbose": 0, **arguments}


def under_train(
    make: Callable[[], Any],
    directory: Path,
    overrides: Sequence[str],
    x: Any,
    y: Any,
    *,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    class_weight: Mapping[int, float] | None = None,
    sample_weight: Any = None,
    validation_data: Sequence[Any] = (),
    validation_split: float = 0.0,
) -> Any:
    """Returns the trained model. If the run diverged, its weights are NaN."""
    global factory
    factory = make
    arrays = _named("train", [x, y, sample_weight])
    rows = int(len(next(iter(arrays.values()))) * (1 - validation_split))
    steps = epochs * math.ceil(rows / batch_size)
    settings = [
        *("model=keras", f"model.factory={__name__}.factory", "data=arrays"),
        *(f"data.validation_fraction={validation_split}", "data.test_fraction=0"),
        *(f"trainer.steps={steps}", f"trainer.batch_size={min(batch_size, rows)}"),
        f"trainer.eval_every={math.ceil(steps / _EVALUATIONS)}",
    ]
    if class_weight:
        weights = ",".join(f"{label}:{weight}" for label, weight in class_weight.items())
        settings.append(f"loss.class_weights={{{weights}}}")
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "data.npz")
        np.savez(path, **arrays, **_named("validation", validation_data))
        job, outcome = run_job(directory, [*settings, f"data.root={path}", *overrides])
    model = job.network.model
    if outcome.status == "diverged":  # The search for the fault has put finite weights back.
        for weight in model.trainable_weights:
            weight.assign(np.full(weight.shape, np.nan))
    return model


def run_job(directory: Path, overrides: Sequence[str]) -> tuple[Any, Any]:
    """Returns the `Job` and its `Outcome`."""
    from normscope.training.job import Job

    config, job = Composer().compose([*_QUIET, *overrides]).config, None
    try:
        with RunDirectory.create(directory, config.model_dump()) as run:
            job = Job(config, run)
            return job, job.run()
    except UserError as error:
        if job and job.progress.step:
            raise
        raise RefusedError(str(error)) from error


def outputs_of(model: Any, x: Any) -> Any:
    import keras
    import tensorflow as tf

    def as_tensor(values: Any) -> Any:
        is_converted = values.dtype in (np.uint8, np.float64)
        return tf.constant(values.astype("float32") if is_converted else values)

    outputs = model(keras.tree.map_structure(as_tensor, x), training=False)
    return keras.tree.map_structure(np.asarray, outputs)


def _for_keras(structure: Any) -> Any:
    """`fit` takes texts only as objects."""
    import keras

    return keras.tree.map_structure(
        lambda values: values.astype(object) if values.dtype.kind == "U" else values, structure
    )


def _named(split: str, parts: Sequence[Any]) -> dict[str, Any]:
    """Inputs, targets and weights by their names in an .npz file."""
    arrays: dict[str, Any] = {}
    for kind, part in zip(("x", "y", "sample_weight"), parts, strict=False):
        if isinstance(part, Mapping | list | tuple):
            items = part.items() if isinstance(part, Mapping) else enumerate(part)
            arrays |= {f"{kind}_{split}.{name}": values for name, values in items}
        elif part is not None:
            arrays[f"{kind}_{split}"] = part
    return arrays
