"""A forward and backward pass by each contender, on JAX's device. None updates its weights.

All compute in full float32, as `hardware.precision=float32` does: without a GPU's TF32.
Each pass waits for all its gradients, and reads its loss.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import shapes
from benchmarks.program import Program
from benchmarks.worker import serve_steps

Pass = tuple[Callable[[], float], int]  # It returns the loss. With the number of parameters.


def first_device() -> Any:
    """JAX takes the CPU if it cannot use a GPU, and a result there would pass for the GPU's."""
    import jax

    device = jax.devices()[0]
    if device.platform == "cpu" and os.environ.get("JAX_PLATFORMS") != "cpu":
        raise SystemExit(
            "error: JAX found no GPU that it can use. Install its CUDA build, "
            "or set JAX_PLATFORMS=cpu to run on the CPU."
        )
    return device


def compiled(program: Program) -> Callable[[], list[Any]]:
    """The function returns the program's results, which stay on the device as its inputs do."""
    import jax
    from jax.extend.backend import get_compile_options

    jax.config.update("jax_enable_x64", True)  # Else int64 inputs would be cut to int32.
    device = first_device()
    options = get_compile_options(num_replicas=1, num_partitions=1)
    executable = device.client.compile_and_load(program.text, [device], options)
    arguments = jax.device_put(program.arguments(), device)
    return lambda: jax.block_until_ready(executable.execute(arguments))


def of_program(folder: str) -> Pass:
    program = Program.load(Path(folder))
    run, total = compiled(program), [each.name for each in program.results].index("losses/total")
    return lambda: float(run()[total]), program.parameters


def of_jax(shape: str) -> Pass:
    import jax

    from benchmarks import jax_models

    jax.config.update("jax_default_matmul_precision", "highest")
    model, first = getattr(jax_models, shape), jax_models.Weights({}, "float32")
    batch, key = jax.device_put(shapes.batch_of(shape), first_device()), jax.random.key(0)
    jax.eval_shape(lambda: model(first, batch, key))
    weights = jax.device_put(first.values)

    @jax.jit
    @jax.value_and_grad
    def gradients(values: Any, batch: Any, key: Any) -> Any:
        return model(jax_models.Weights(values, "float32"), batch, key)

    def run() -> float:
        return float(jax.block_until_ready(gradients(weights, batch, key))[0])

    return run, sum(value.size for value in weights.values())


def of_torch(shape: str, device: str, variant: str = "") -> Pass:
    import torch

    from benchmarks.torch_peer import model_and_batch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True  # XLA also tries several algorithms for a convolution.
    model, batch = model_and_batch(shape, device)
    forward = torch.compile(model) if variant else model

    def run() -> float:
        model.zero_grad()
        loss = forward(**batch)
        loss.backward()
        if device == "cuda":
            torch.cuda.synchronize()
        return loss.item()

    return run, sum(parameter.numel() for parameter in model.parameters())


if __name__ == "__main__":
    makers: dict[str, Callable[..., Pass]] = {"ours": of_program, "jax": of_jax, "torch": of_torch}
    step, parameters = makers[sys.argv[1]](*sys.argv[2:])
    serve_steps(step, parameters=parameters)
