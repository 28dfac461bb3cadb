"""The keys of `loss=keras` for one output, and whether they keep the compiled loss."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

import keras
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from normscope.errors import UserError, some_of, suggest
from normscope.families.generic.compiled import OF_THE_MODEL, Compiled, with_arguments
from normscope.internals.keras import as_loss


class OutputSettings(BaseModel):
    """None is what the model was compiled with, or else the task's default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    weight: float | None = None
    metrics: list[str] | None = None

    @classmethod
    def of(cls, loss: Mapping[str, Any], output: str) -> "OutputSettings":
        """What `loss.outputs` has for this output, and for the rest the keys of `loss` itself."""
        shared = {key: loss[key] for key in cls.model_fields if loss.get(key) is not None}
        own = (loss.get("outputs") or {}).get(output, {})
        try:
            return cls.model_validate(shared | own if isinstance(own, dict) else own)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join([key_of(output), *map(str, problem["loc"])])
            raise UserError(
                f"{key} is {problem['input']!r}. {problem['msg']}. An output's keys are "
                f"{', '.join(cls.model_fields)}."
            ) from None

    def keeps(self, compiled: Compiled, output: str) -> bool:
        own = compiled.name_for(output)
        return own is not None and self.name in (None, own)

    def compiled_loss(self, compiled: Compiled, output: str) -> keras.Loss | None:
        """With these settings' arguments, if it is kept."""
        if not self.keeps(compiled, output) or output not in compiled.losses:
            return None
        return with_arguments(compiled.losses[output], self.arguments, key_of(output))


def key_of(output: str) -> str:
    return f"loss.outputs.{output}" if output else "loss"


def require_outputs(loss: Mapping[str, Any], outputs: Collection[str]) -> None:
    for name in loss.get("outputs") or {}:
        if name not in outputs:
            hint = suggest(name, outputs) if any(outputs) else "Set loss.name and the like."
            raise UserError(f"loss.outputs has {name}, which is no output with a target. {hint}")


def loss_function(name: str, key: str) -> Any:
    """Keras has each loss as a function and as a class. Either name will do, and so will `mse`."""
    functions = {
        own.replace("_", ""): value
        for own, value in vars(keras.losses).items()
        if inspect.isfunction(value) and "y_pred" in inspect.signature(value).parameters
    }
    function = functions.get(name.lower().replace("_", ""))
    try:
        function = function or keras.losses.get(name)
    except ValueError:
        function = None
    if not inspect.isfunction(function):
        if name in OF_THE_MODEL:
            raise UserError(f"{key}.name is {name}, but the model does not make its loss that way.")
        known = sorted(each.__name__ for each in functions.values())
        raise UserError(f"{key}.name is {name}, which is no Keras loss. {suggest(name, known)}")
    return function


def named_loss(name: str, arguments: Mapping[str, Any], key: str) -> keras.Loss:
    """It takes logits, if it can."""
    function = loss_function(name, key)
    accepted = list(inspect.signature(function).parameters)[2:]
    if unknown := [argument for argument in arguments if argument not in (*accepted, "reduction")]:
        raise UserError(
            f"{key}.arguments.{unknown[0]} is not an argument of {function.__name__}, which "
            f"takes: {some_of(accepted) or 'none'}."
        )
    return as_loss(
        function, ({"from_logits": True} if "from_logits" in accepted else {}) | {**arguments}
    )
