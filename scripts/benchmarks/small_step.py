"""A step of a tiny model: the `train` command with all its defaults, against Keras' `fit`.

A step of ours is the median over intervals of 50 steps, each with its two logged rows and its check
of the state. The mean over the whole run also counts validation, checkpoints and the search for
wrong labels, none of which `fit` does here. Run as a module, this file is the side of `fit`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contest import SCRIPTS, worker_environment
from benchmarks.whole_runs import times_of_steps

_EXAMPLES, _FEATURES, _CLASSES, _BATCH = 10_000, 64, 10, 32
_EPOCH_STEPS = 250  # Of the 8,000 examples that are not held out.
_FIRST, _LAST = 500, 5500  # The steps between these are timed. By then all graphs are traced.
_INTERVAL, _TURNS = 50, 3


def dense() -> Any:
    import keras

    hidden = [keras.layers.Dense(64, "relu") for _ in range(2)]
    head = keras.layers.Dense(_CLASSES, "softmax")
    model = keras.Sequential([keras.Input([_FEATURES]), *hidden, head])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def examples() -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    x = random.normal(size=(_EXAMPLES, _FEATURES)).astype(np.float32)
    return x, np.argmax(x @ random.normal(size=(_FEATURES, _CLASSES)), axis=1)


def small_step(threads: int) -> dict[str, float]:
    """Medians over turns in which both sides run once."""
    turns = [(*seconds_of_ours(threads), _seconds_of_fit(threads)) for _ in range(_TURNS)]
    step, mean, fit = np.array(turns).T
    figures = {
        "seconds": step,
        "mean_seconds": mean,
        "fit_seconds": fit,
        "small_step_over_fit": step / fit,
        "mean_over_fit": mean / fit,
    }
    return {name: float(np.median(values)) for name, values in figures.items()}


def seconds_of_ours(threads: int, *arguments: str, **options: Any) -> tuple[float, float]:
    """Of a step, and the mean over the whole run. `arguments` go before the overrides."""
    with tempfile.TemporaryDirectory() as folder:
        x, y = examples()
        np.savez(Path(folder, "examples.npz"), x_train=x, y_train=y)
        times = times_of_steps(
            *arguments,
            "model=keras",
            "model.factory=benchmarks.small_step.dense",
            f"model.folder={SCRIPTS}",
            "data=arrays",
            f"data.root={folder}/examples.npz",
            f"trainer.batch_size={_BATCH}",
            f"trainer.steps={_LAST}",
            f"hardware.threads={threads}",
            **options,
        )
    steps = np.diff([times[step] for step in range(_FIRST, _LAST + 1, _INTERVAL)]) / _INTERVAL
    return float(np.median(steps)), float(steps.mean())


def _seconds_of_fit(threads: int) -> float:
    command = [sys.executable, "-m", "benchmarks.small_step", str(threads)]
    return float(subprocess.check_output(command, env=worker_environment()))


def _fit(threads: str) -> None:
    import keras
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(int(threads))
    x, y = (values[: _EPOCH_STEPS * _BATCH] for values in examples())
    ends: list[float] = []
    timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    dense().fit(x, y, _BATCH, epochs=_LAST // _EPOCH_STEPS, verbose=0, callbacks=[timer])
    print(np.median(np.diff(ends[_FIRST // _EPOCH_STEPS - 1 :])) / _EPOCH_STEPS)


if __name__ == "__main__":
    _fit(*sys.argv[1:])
