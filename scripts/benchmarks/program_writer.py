"""Writes the passes that a GPU would compile, with their runner, to a folder that stands alone."""

import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from audit import cases

from benchmarks import ours
from benchmarks.program import Drawn, Expected, Program, sketch_of
from benchmarks.shapes import TIMED_PROGRAMS
from normscope.config.compose import Composer
from normscope.config.schema import Config
from normscope.interface import Tensor, Tensors
from normscope.runtime.devices import Devices, as_tensors
from normscope.runtime.network import Network
from normscope.runtime.restoring import build_data, example_batch
from normscope.training.setup import open_batches, sizes_of
from normscope.training.step import TrainStep

_RUNNER_NEEDS = [
    *("__init__", "contest", "worker", "shapes"),
    *("program", "passes", "jax_models", "torch_peer"),
]
_LARGEST_WEIGHT, _LARGEST_INPUT = 2**10, 2**20  # In floats. Larger ones are drawn, not stored.
_LAST_BITS = 1e-6  # About eight units in float32's last place.


def all_programs() -> list[str]:
    return [*Composer().options("model"), *TIMED_PROGRAMS]


def write_programs(folder: Path, names: Sequence[str], threads: int) -> None:
    """The benchmark's shapes get the pass of a quiet step, and the models that of a logged one."""
    for name in names:
        print(f"  {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            config = _config_of(name, Path(scratch))
            config.hardware.threads = threads
            program = program_of(config, recording=name not in TIMED_PROGRAMS)
        program.save(folder / "programs" / name)
    here = Path(__file__).parent
    (folder / "benchmarks").mkdir()
    for module in _RUNNER_NEEDS:
        shutil.copy(here / f"{module}.py", folder / "benchmarks")
    shutil.copy(here / "program_runner.py", folder / "run.py")


def _config_of(name: str, scratch: Path) -> Config:
    if name in TIMED_PROGRAMS:
        return ours.config_of(TIMED_PROGRAMS[name], "hardware=cpu", "hardware.fast_cpu_ops=false")
    config = cases.config_of(f"model={name}", "float32", scratch)
    # The norm of a normalised vector lies on the edge of a bin, so rounding decides its count.
    config.collections.histograms = []
    return config


def program_of(config: Config, *, recording: bool) -> Program:
    devices = Devices(config.hardware)
    data = build_data(config, devices)
    network = Network(config, sizes_of(config, data), example_batch(data), devices)
    step = TrainStep(config, network, devices)
    batch = open_batches(config, data, devices).at(1)[0]
    inputs = {key: _stored(v, _LARGEST_INPUT, seed) for seed, (key, v) in enumerate(batch.items())}
    variables = [each.value for each in (*network.weights.values(), *network.seed_states)]
    first = [_stored(v.numpy(), _LARGEST_WEIGHT, n) for n, v in enumerate(variables, len(batch))]
    arguments = as_tensors(
        ({key: _values(inputs[key]) for key in sorted(inputs)}, np.int32(1), np.float32(1))
    )

    def forward_and_backward(batch: Tensors, number: Tensor, loss_scale: Tensor) -> Tensors:
        """What `hardware.xla` compiles."""
        found = step.gradients(step.measurers[recording].forward_pass, batch, number, loss_scale)
        statistics = {name: w for name, w in network.weights.items() if not w.trainable}
        return {
            **{f"losses/{name}": loss for name, loss in found.losses.items()},
            **{f"gradients/{name}": gradient for name, gradient in found.gradients.items()},
            **{f"statistics/{name}": w.value.read_value() for name, w in statistics.items()},
            **{
                f"collections/{tag}/{kind}": values
                for tag, aggregate in found.aggregates.items()
                for kind, values in aggregate._asdict().items()
                if values.shape.num_elements()
            },
        }

    compiled = tf.function(forward_and_backward, jit_compile=True, autograph=False)
    text = _portable(compiled.experimental_get_compiler_ir(*arguments)(stage="stablehlo"))
    # The program takes the function's arguments, and then the variables that it uses.
    by_handle = {id(v.handle): value for v, value in zip(variables, first, strict=True)}
    captured = compiled.get_concrete_function(*arguments).captured_inputs
    given = [*(inputs[key] for key in sorted(inputs)), *(x.numpy() for x in arguments[1:])]
    given += [by_handle[id(x)] if x.dtype == tf.resource else x.numpy() for x in captured]

    plain = tf.function(forward_and_backward, autograph=False)
    with mock.patch.object(tf.nn.experimental, "stateless_dropout", _dropout_with_xlas_masks()):
        plain.get_concrete_function(*arguments)
    results = _expected(lambda: plain(*arguments), variables, [_values(each) for each in first])
    parameters = sum(int(np.prod(weight.shape)) for weight in network.trainable.values())
    return Program(text, given, results, parameters)


def _stored(array: Any, largest: int, seed: int) -> Any:
    """The array, or one of the same mean and deviation that takes no room."""
    if array.dtype != np.float32 or array.size <= largest:
        return array
    return Drawn(seed, array.shape, float(array.mean()), float(array.std()))


def _values(stored: Any) -> Any:
    return stored.values() if isinstance(stored, Drawn) else stored


def _portable(text: str) -> str:
    if calls := set(re.findall(r"custom_call @(\w+)", text)):
        raise SystemExit(f"error: the program calls {', '.join(calls)}, which JAX may not have.")
    # TensorFlow updates seeds and statistics in place. JAX would then delete those inputs.
    return re.sub(r"mhlo\.input_output_alias = \[.*?\], ", "", text, count=1)


def _dropout_with_xlas_masks() -> Callable[..., Tensor]:
    """From one seed, XLA and TensorFlow's own kernel draw different masks."""
    dropout = tf.function(tf.nn.experimental.stateless_dropout, jit_compile=True, autograph=False)
    return lambda x, **settings: x * dropout(tf.ones_like(x), **settings)


def _expected(run: Callable[[], Tensors], variables: list[Any], first: list[Any]) -> list[Expected]:
    """A second pass, on weights with other last bits, shows what rounding does to each result."""
    random, passes = np.random.default_rng(0), []
    for change in (0, _LAST_BITS):
        for variable, value in zip(variables, first, strict=True):
            is_float = value.dtype == np.float32
            noise = change * random.standard_normal(value.shape, np.float32) if is_float else 0
            variable.assign(value + value * noise)
        passes.append({name: tensor.numpy() for name, tensor in run().items()})
    exact, nudged = passes
    return [
        Expected(
            name,
            list(value.shape),
            float(np.linalg.norm(value.astype(np.float64))),
            sketch_of(value).tolist(),
            float(np.linalg.norm(sketch_of(nudged[name] - value))),
        )
        for name, value in sorted(exact.items())  # As TensorFlow flattens a dict.
    ]
