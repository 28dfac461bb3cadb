"""JAX: one jitted step with optax's Adam, which updates the weights in place."""

import math
import os
import sys
from functools import partial
from typing import Any

import jax
import optax

from benchmarks import jax_models, shapes
from benchmarks.jax_models import Weights
from benchmarks.worker import serve_steps


def main(shape: str, threads: str, precision: str) -> None:
    if hasattr(os, "sched_setaffinity"):  # XLA takes a thread for each core that it may use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])
    model, batch = getattr(jax_models, shape), jax.device_put(shapes.batch_of(shape))
    first = Weights({}, precision)
    jax.eval_shape(partial(model, first), batch, jax.random.key(0))
    optimizer = optax.adam(shapes.LEARNING_RATE)

    @partial(jax.jit, donate_argnums=0)
    def update(state: tuple[Any, Any, Any], batch: dict[str, Any]) -> tuple[Any, Any]:
        values, moments, key = state
        key, own = jax.random.split(key)
        loss, gradients = jax.value_and_grad(lambda v: model(Weights(v, precision), batch, own))(
            values
        )
        changes, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(values, changes), moments, key), loss

    state = (jax.device_put(first.values), optimizer.init(first.values), jax.random.key(0))

    def step() -> None:
        nonlocal state
        state, loss = jax.block_until_ready(update(state, batch))
        assert math.isfinite(loss)

    serve_steps(step, parameters=sum(value.size for value in first.values.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
