"""A step of a tiny model: the `train` command with all its defaults, against Keras' `fit`.

Ours includes all that comes between the steps: logs, checks, validation and checkpoints.
`fit` does none of that. Run as a module, this file is the side of `fit`.
"""

import statistics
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
_TURNS = 3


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
    turns = [(seconds_of_ours(threads), _seconds_of_fit(threads)) for _ in range(_TURNS)]
    ours, fit = map(statistics.median, zip(*turns, strict=True))
    ratio = statistics.median(own / other for own, other in turns)
    return {"seconds": ours, "fit_seconds": fit, "small_step_over_fit": ratio}


def seconds_of_ours(threads: int, *arguments: str, **options: Any) -> float:
    """`arguments` go before the overrides."""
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
    return (times[_LAST] - times[_FIRST]) / (_LAST - _FIRST)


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
    print((ends[-1] - ends[_FIRST // _EPOCH_STEPS - 1]) / (_LAST - _FIRST))


if __name__ == "__main__":
    _fit(*sys.argv[1:])
