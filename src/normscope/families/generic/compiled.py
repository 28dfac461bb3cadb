"""What a Keras model was compiled with: its losses, by output."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from numbers import Real
from operator import getitem
from typing import Any

import keras

from normscope.errors import UserError
from normscope.internals.keras import changed_copy, compiled_losses, function_of, loss_arguments

# What `loss.name` is for a model whose loss is not one function for each output.
OF_THE_MODEL = ("compute_loss", "add_loss")


@dataclass
class Compiled:
    """Empty for a model that was not compiled."""

    losses: dict[str, keras.Loss] = field(default_factory=dict)  # By output, as the weights are.
    weights: dict[str, float] = field(default_factory=dict)
    made_by: str | None = None  # One of `OF_THE_MODEL`, which then stands for all `losses`.
    is_compiled: bool = False  # Or has a `compute_loss` of its own.
    has_metrics: bool = False

    @classmethod
    def of(
        cls, model: keras.Layer, outputs: Any, names: Sequence[str], adds_losses: bool
    ) -> "Compiled":
        """`outputs` are those of a call, and `names` have theirs in the flattened order."""
        is_compiled = bool(getattr(model, "compiled", False))
        found = cls(is_compiled=is_compiled, has_metrics=is_compiled)
        is_by_output, named = True, keras.tree.pack_sequence_as(outputs, names)
        for path, loss, weight in compiled_losses(model, outputs):
            name = reduce(getitem, path, named)
            if isinstance(name, str) and name not in found.losses and _is_ordinary(loss, weight):
                found.losses[name], found.weights[name] = loss, float(weight)
            else:  # Keras' own `compute_loss` knows what to do with it.
                is_by_output = False
        if overrides(model, "compute_loss") or not is_by_output:
            found.made_by, found.is_compiled = "compute_loss", True
        elif found.is_compiled and adds_losses and not found.losses:
            found.made_by = "add_loss"
        return found

    def name_for(self, output: str) -> str | None:
        return self.made_by or (name_of(self.losses[output]) if output in self.losses else None)


def overrides(model: keras.Layer, method: str) -> bool:
    own = getattr(getattr(model, method, None), "__func__", getattr(model, method, None))
    return isinstance(model, keras.Model) and own is not getattr(keras.Model, method)


def name_of(loss: keras.Loss) -> str:
    """The function's, so that `mse` and `MeanSquaredError` are both `mean_squared_error`."""
    return re.sub(r"\W", "", getattr(function_of(loss), "__name__", loss.name))


def is_from_keras(loss: keras.Loss) -> bool:
    parts = (type(loss), function_of(loss) or type(loss))
    return all(getattr(part, "__module__", "").startswith("keras.") for part in parts)


def arguments_of(loss: keras.Loss) -> dict[str, Any]:
    """Those that a config can hold."""
    function, values = function_of(loss), loss_arguments(loss)
    parameters = list(inspect.signature(function or type(loss)).parameters.values())
    if function:
        parameters = parameters[2:]
        values = {p.name: p.default for p in parameters} | values
    names = [p.name for p in parameters if p.name in values and p.name not in ("name", "dtype")]
    return {n: values[n] for n in (*names, "reduction") if _is_plain(values[n])}


def with_arguments(loss: keras.Loss, arguments: Mapping[str, Any], key: str) -> keras.Loss:
    own = arguments_of(loss)
    if unknown := [name for name in arguments if name not in own]:
        raise UserError(
            f"{key}.arguments.{unknown[0]} is not an argument of the compiled {name_of(loss)}, "
            f"which takes: {', '.join(own)}."
        )
    return changed_copy(loss, arguments)


def _is_ordinary(loss: keras.Loss, weight: Any) -> bool:
    # Keras chooses what "crossentropy" means by the targets, which are not known here.
    is_chosen = loss.name not in ("crossentropy", "ce")
    return is_chosen and type(loss).__call__ is keras.Loss.__call__ and isinstance(weight, Real)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
