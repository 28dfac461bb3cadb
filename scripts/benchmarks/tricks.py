"""What each speed trick gains, timed by taking that one away and leaving all the others.

`python -m benchmarks.tricks step TRICK SHAPE THREADS` is a contender that takes steps without the
trick. `python -m benchmarks.tricks train TRICK OVERRIDE...` is the `train` command without it.
"""

import math
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

from benchmarks import shapes
from benchmarks.contest import Contender, contest, worker_environment
from benchmarks.ours import config_of
from benchmarks.small_step import seconds_of_ours
from benchmarks.whole_runs import SHORT_JOB, short_sweep
from benchmarks.worker import serve_steps, timed
from normscope.startup import load_tensorflow

NONE = "none"
_NEVER = Mock(return_value=False)


def _plain_graph(function: Any) -> Any:
    import tensorflow as tf

    return tf.function(function, autograph=False)


# What to replace, below `normscope.`, to take each trick away.
_SWITCHES: dict[str, tuple[str, Any]] = {
    "fused_chains": ("layers.fast_cpu.fusion.is_training_graph_on_cpu", _NEVER),
    "hashed_dropout": ("layers.fast_cpu.dropout.is_on_cpu", _NEVER),
    "narrowing_dense": ("layers.fast_cpu.dense.is_large", _NEVER),
    "winograd": ("layers.fast_cpu.convolution.FEWEST_PRODUCTS", math.inf),
    "small_maps": ("layers.fast_cpu.convolution.FEWEST_WEIGHTS", math.inf),
    "thin_outputs": ("layers.fast_cpu.convolution.FEWEST_FOLDED", math.inf),
    "fused_adam": ("training.optimizers.fuse_update", _NEVER),
    "kept_memory": ("runtime.devices.keep_freed_memory", _NEVER),
    "quiet_loop": ("training.stepper.is_worth_looping", _NEVER),
    "direct_calls": ("runtime.devices.Graph", _plain_graph),
    "stacked_tensors": ("measuring.together.FEWEST_STACKED", math.inf),
    "softmax_in_the_branch": ("measuring.softmax._can_be_left_out", _NEVER),
    "traced_sample_loss": ("watching.sample_loss.EAGER_CALLS", math.inf),
    "rarer_garbage_collection": ("commands.main.collect_garbage_less_often", _NEVER),
    "lighter_graph_optimiser": ("runtime.devices.optimize_graphs_once", _NEVER),
    "shared_compiled_code": ("sweeps.fork_server.sharing_compiled_code", lambda same, _: same),
}
_IN_THE_STEP = {
    "default": ["fused_adam", "kept_memory"],
    "vqa": ["fused_chains", "hashed_dropout", "narrowing_dense", "kept_memory"],
    "depth": ["winograd", "small_maps", "thin_outputs", "fused_adam", "kept_memory"],
    "watch": ["softmax_in_the_branch", "traced_sample_loss"],
}
_IN_A_SMALL_RUN = ["quiet_loop", "direct_calls"]
_AT_THE_START = ["rarer_garbage_collection", "lighter_graph_optimiser"]
_IN_A_SWEEP = ["shared_compiled_code"]
_IN_A_DEEP_FIT = ["stacked_tensors"]
_JOBS_TIMED = 3


def step_tricks(threads: int, repeats: int) -> dict[str, Any]:
    """By shape and trick, what taking it away adds to a step: a median over pairs of steps."""
    found: dict[str, Any] = {}
    for shape, tricks in _IN_THE_STEP.items():
        whole, *others = contenders = [
            Contender(trick, Path(sys.executable), "tricks", "step", trick, shape, str(threads))
            for trick in (NONE, *tricks)
        ]
        turns = (25 if shape == "watch" else 2) * repeats
        contest(contenders, turns, {"default": 10, "watch": shapes.LOG_EVERY}.get(shape, 1))
        found[shape] = {
            other.name: {"failed": other.failed or whole.failed}
            if other.failed or whole.failed
            else _added(other.seconds["step"], whole.seconds["step"])
            for other in others
        }
    return found


def start_tricks(threads: int) -> dict[str, Any]:
    """By trick, what taking it away adds to a short job, a sweep, or a watched `fit`."""
    _short_job(NONE, threads)  # Fills the caches.
    found: dict[str, Any] = {}
    for tricks, command in (
        (_AT_THE_START, _short_job),
        (_IN_A_SWEEP, _short_sweep),
        (_IN_A_DEEP_FIT, _deep_fit),
    ):
        seconds = defaultdict(list)
        for _ in range(_JOBS_TIMED):
            for trick in (NONE, *tricks):
                seconds[trick].append(timed(partial(command, trick, threads)))
        found |= {trick: _added(seconds[trick], seconds[NONE]) for trick in tricks}
    return found


def small_tricks(threads: int) -> dict[str, Any]:
    """By trick, what taking it away adds to a step of `small_step`, with all between the steps."""
    seconds = defaultdict(list)
    for _, trick in product(range(_JOBS_TIMED), (NONE, *_IN_A_SMALL_RUN)):
        _, mean = seconds_of_ours(threads, "train", trick, script=Path(__file__))
        seconds[trick].append(mean)
    return {trick: _added(seconds[trick], seconds[NONE]) for trick in _IN_A_SMALL_RUN}


def _added(without: list[float], whole: list[float]) -> dict[str, Any]:
    shares = [slower / faster - 1 for slower, faster in zip(without, whole, strict=True)]
    low, median, high = statistics.quantiles(shares, n=4, method="inclusive")
    return {"added": median, "quartiles": [low, high], "seconds": statistics.median(whole)}


def _short_job(trick: str, threads: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        overrides = [*SHORT_JOB, f"hardware.threads={threads}", f"hydra.run.dir={folder}"]
        command = [sys.executable, "-m", "benchmarks.tricks", "train", trick, *overrides]
        subprocess.run(command, env=worker_environment(), stdout=subprocess.DEVNULL, check=True)


def _short_sweep(trick: str, threads: int) -> None:
    short_sweep(["-m", "benchmarks.tricks", "train", trick], threads)


def _deep_fit(trick: str, threads: int) -> None:
    command = [sys.executable, "-m", "benchmarks.tricks", "watch", trick, str(threads)]
    subprocess.run(command, env=worker_environment(), capture_output=True, check=True)


def take_away(trick: str) -> None:
    if trick != NONE:
        name, replacement = _SWITCHES[trick]
        patch(f"normscope.{name}", replacement).start()


def _serve_steps(trick: str, shape: str, threads: str) -> None:
    if shape == "watch":
        from benchmarks import watched_fit

        take_away(trick)
        watched_fit.main("dense_fit", "watched", threads)
        return
    config = config_of(shape, f"hardware.threads={threads}")
    load_tensorflow()
    from normscope.runtime.devices import as_tensors
    from normscope.training.job import Job

    take_away(trick)
    job = Job(config, None)
    job.load_state()
    batch = as_tensors(job.batches.at(1))
    serve_steps(lambda: job.step(batch, 2, shapes.LEARNING_RATE, recording=False))


def _train(trick: str, *overrides: str) -> None:
    from normscope.commands.main import main

    def load_and_take_away() -> None:
        load_tensorflow()
        take_away(trick)

    if trick == "lighter_graph_optimiser":  # Its switch would import TensorFlow too early.
        patch("normscope.training.launch.load_tensorflow", load_and_take_away).start()
    else:
        take_away(trick)
    main(["train", *overrides])


def _watch(trick: str, threads: str) -> None:
    from benchmarks import watched_fit

    take_away(trick)
    watched_fit.main("deep_fit", "watched", threads)


if __name__ == "__main__":
    roles: dict[str, Any] = {"step": _serve_steps, "train": _train, "watch": _watch}
    roles[sys.argv[1]](*sys.argv[2:])
