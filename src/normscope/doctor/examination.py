"""Training the doctor's cases, and saying how each went."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from normscope.config.gpus import installed_gpus, why_gpus_are_unused
from normscope.config.schema import Config
from normscope.doctor.cases import BATCH_SIZE, CASES, STEPS, batch_of, config_of
from normscope.runtime.devices import Devices, as_tensors
from normscope.runtime.network import Network
from normscope.runtime.restoring import build_data
from normscope.startup import native_log_hidden
from normscope.training.step import StepResult, TrainStep

_TOLERANCES = {"float32": 0.002, "mixed_bfloat16": 0.05, "mixed_float16": 0.02}
_TIMED_SECONDS, _MOST_TIMED_STEPS = 0.5, 50
_COPIES_ON_A_GPU = 256  # A small batch would only time the launching of kernels.


def examine(*, on_cpu: bool, with_speed: bool) -> int:
    """Returns the exit code. Each line is printed at once, in case the next check crashes."""
    with native_log_hidden():
        gpus = tf.config.list_physical_devices("GPU")
    build = "CUDA" if tf.test.is_built_with_cuda() else "CPU"
    print(f"TensorFlow is the {build} build, and sees {len(gpus)} GPUs.")
    hardware = ["hardware=gpu" if gpus and not on_cpu else "hardware=cpu"]
    is_unused = bool(installed_gpus()) and not (gpus or on_cpu)
    if is_unused:
        print(f"FAILED: the GPU is unused. {why_gpus_are_unused(tf.test.is_built_with_cuda())}.")
    kind, copies = ("GPU", _COPIES_ON_A_GPU) if gpus and not on_cpu else ("CPU", 1)
    print(f"\n{STEPS} steps in float32 on the {kind}, against stored CPU results:")
    passed = [False] * is_unused
    passed += [_report(family, partial(against_stored, family, hardware)) for family in CASES]
    if with_speed:
        print(
            f"\nThe vqa model, on batches of {copies * BATCH_SIZE}. Yours may rank these otherwise:"
        )
        for precision, xla in ((p, xla) for p in _TOLERANCES for xla in (False, True)):
            settings = [f"hardware.precision={precision}", f"hardware.xla={xla}"]
            check = partial(against_stored, "vqa", [*hardware, *settings], copies)
            passed.append(_report(precision + (", XLA" if xla else ""), check))
    print(f"\n{passed.count(False)} of {len(passed)} checks failed.")
    return int(not all(passed))


def against_stored(
    family: str, overrides: Sequence[str], timed_copies: int = 0
) -> tuple[bool, str]:
    """With `timed_copies`, the batch is repeated so often, which changes no result, and timed."""
    copies, case = timed_copies or 1, CASES[family]
    # A scale that no step overflows at, since a skipped step would change the later losses.
    own = [f"trainer.batch_size={copies * BATCH_SIZE}", "hardware.loss_scale=256"]
    config = config_of(case, [*overrides, *own])
    take_step = _stepper(family, config, copies)
    results = [take_step(number + 1) for number in range(STEPS)]
    found = np.array([results[0].gradient_norm, *(result.loss for result in results)])
    error, tolerance = np.abs(found / case.stored - 1).max(), _TOLERANCES[config.hardware.precision]
    if not error <= tolerance:
        shown = ", ".join(f"{value:.6g}" for value in found)
        return False, (
            f"the gradient's norm and the losses are {shown}, "
            f"but should be within {tolerance:.1%} of {', '.join(map(str, case.stored))}"
        )
    text = f"off by {error:.0e}"
    if timed_copies:
        text += f"  {config.trainer.batch_size / _step_seconds(take_step):9,.0f} examples/s"
    return True, text


def _stepper(family: str, config: Config, copies: int) -> Callable[[int], StepResult]:
    """The function takes a step by its number, always on the same batch."""
    devices, sizes, batch = Devices(config.hardware), CASES[family].sizes, batch_of(family)
    if batch is None:
        data, rows = build_data(config, devices), np.arange(BATCH_SIZE)
        sizes, batch = data.sizes(), data.splits["train"].load(rows, rows)
    step = TrainStep(config, Network(config, sizes, batch, devices), devices)
    shards = {0: as_tensors({key: np.concatenate([v] * copies) for key, v in batch.items()})}
    return lambda number: step(shards, number, CASES[family].learning_rate, recording=False)


def _step_seconds(take_step: Callable[[int], StepResult]) -> float:
    seconds: list[float] = []
    while sum(seconds) < _TIMED_SECONDS and len(seconds) < _MOST_TIMED_STEPS:
        started = time.perf_counter()
        take_step(STEPS + 1 + len(seconds))
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def _report(name: str, check: Callable[[], tuple[bool, str]]) -> bool:
    print(f"  {name:21}", end="", flush=True)
    try:
        with native_log_hidden():
            is_right, text = check()
    except Exception as error:  # Whatever it is, the report should hold it, and the other checks.
        is_right, text = False, f"{type(error).__name__}: {error}"
    print(f"{'ok' if is_right else 'FAILED':8}{text}", flush=True)
    return is_right
