"""`optimizer=learned`: training with the rule that a run of `model=learned_optimizer` found."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import keras
import psutil
import tensorflow as tf

from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.internals.keras import slot_prefix, variable_index
from normscope.layers.update_rule import UpdateRule
from normscope.runs.checkpoints import find_checkpoint
from normscope.runs.directory import RunDirectory

_MODEL = "normscope.families.meta.learned_optimizer.LearnedOptimizer"
_HOST_COPIES = 3  # Of the state: the last finite one, a newer one, and a checkpoint's bytes.
_WORKING_COPIES = 6  # Of one variable's state, for the gates and what is computed from them.


class Learned(keras.optimizers.Optimizer):
    """The learning rate multiplies the rule's own step. Checkpoints hold a copy of the rule."""

    def __init__(
        self, *, run: str | None, memory_gigabytes: float | None, learning_rate: float = 1.0
    ) -> None:
        super().__init__(learning_rate=learning_rate, name="learned")
        self._rule, self._stored = _read_rule(run)
        self._limit = memory_gigabytes

    def build(self, variables: Sequence[keras.Variable]) -> None:
        self._require_memory([prod(variable.shape) for variable in variables])
        super().build(variables)
        self._weights = []
        for name, array in self._stored.items():
            self._weights.append(self.add_variable(array.shape, name=f"rule_{name}"))
            self._weights[-1].assign(array)
        width = sum(self._rule.state_widths())
        self._states = [
            self.add_variable((prod(v.shape), width), name=f"{slot_prefix(v)}_state")
            for v in variables
        ]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        slot = self._states[variable_index(self, variable)]
        weights = [tf.convert_to_tensor(weight) for weight in self._weights]
        state = tf.split(slot, self._rule.state_widths(), axis=1)
        step, state = self._rule(weights, tf.cast(gradient, tf.float32), state)
        self.assign(slot, tf.concat(state, axis=1))
        self.assign_add(variable, tf.cast(learning_rate * step, variable.dtype))

    def _require_memory(self, sizes: Sequence[int]) -> None:
        width = sum(self._rule.state_widths())
        copies = tf.distribute.get_strategy().num_replicas_in_sync + _HOST_COPIES
        needed = 4 * width * (copies * sum(sizes) + _WORKING_COPIES * max(sizes)) / 1e9
        limit = self._limit or psutil.virtual_memory().available / 1e9
        if needed > limit:
            source = "optimizer.memory_gigabytes allows" if self._limit else "this machine has free"
            raise UserError(
                f"optimizer=learned keeps {width} numbers for each of {sum(sizes):,} parameters, "
                f"which takes about {needed:.3g} GB, but {source} {limit:.3g} GB. Train a smaller "
                "model, freeze most of it with trainer.train_only, or give its large layers "
                "another optimizer in optimizer.groups."
            )


def _read_rule(path: str | None) -> tuple[UpdateRule, dict[str, Any]]:
    """Only numbers are read, so the run needs no trust."""
    wanted = "a run of model=learned_optimizer"
    if path is None:
        raise UserError(f"optimizer.run is not set. It must be {wanted}.")
    config = RunDirectory(Path(path)).config()
    if config["model"].get("_target_") != _MODEL:
        found = config.get("choices", {}).get("model", "another kind")
        raise UserError(f"optimizer.run is {path}, a run of model={found}, but should be {wanted}.")
    model = config["model"]
    rule = UpdateRule(tuple(model["widths"]), model["log_sign"], model["scale"])
    ema = bool(config["optimizer"]["ema_decay"]) and config["trainer"]["eval_ema"]
    weights = find_checkpoint(Path(path), "best").weights(ema=ema)
    return rule, {
        f"{layer}_{role}": weights[f"{layer}/{role}"]
        for layer in rule.kernel_shapes()
        for role in ("kernel", "bias")
    }
