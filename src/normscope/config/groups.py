"""`optimizer.groups`: each group's settings, with what it leaves unset taken from `optimizer`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field, ValidationError

from normscope.config.components import check_component
from normscope.config.fields import Section, Texts, explain
from normscope.config.schema import Count, OptimizerConfig
from normscope.errors import UserError

_OF_THE_WHOLE_RUN = (
    *("accumulate", "ema_decay", "weight_decay_in_total", "weight_decay_start_step"),
    *("groups", "layer_decay", "layer_decay_starts", "base_model", "scale_init"),
    *("update_every", "ema_overwrite_every", "like_fit", "earlier_steps"),
)
# Keras applies these per replica or not at all under tf.distribute, so the loop has its own.
_REPLACED_KERAS_ARGUMENTS = {
    "clipnorm": "optimizer.clip_variable_norm",
    "clipvalue": "optimizer.clip_value",
    "global_clipnorm": "optimizer.clip_global_norm",
    "gradient_accumulation_steps": "optimizer.accumulate or optimizer.update_every",
    "use_ema": "optimizer.ema_decay",
    "ema_momentum": "optimizer.ema_decay",
    "ema_overwrite_frequency": "optimizer.ema_overwrite_every",
    "loss_scale_factor": "hardware.loss_scale",
}


class Selection(Section):
    variables: Texts = Field(min_length=1)
    minimizes: Texts = Field(default_factory=list)  # Empty: the terms that no group names.
    start_step: Count = 1


class GroupConfig(NamedTuple):
    selection: Selection
    optimizer: OptimizerConfig
    clips_alone: bool  # Whether it has a `clip_global_norm` of its own.


def group_configs(optimizer: OptimizerConfig) -> dict[str, GroupConfig]:
    return {name: _group(name, given, optimizer) for name, given in optimizer.groups.items()}


def refuse_replaced_arguments(key: str, arguments: Mapping[str, Any]) -> None:
    for name, replacement in _REPLACED_KERAS_ARGUMENTS.items():
        if name in arguments:
            raise UserError(
                f"{key}.{name} gives wrong results on several replicas. Use {replacement}."
            )


def _group(name: str, given: Mapping[str, Any], whole: OptimizerConfig) -> GroupConfig:
    key = f"optimizer.groups.{name}"
    if not re.fullmatch(r"\w+", name):
        raise UserError(f"{key} should have a name of letters, digits and underscores.")
    for shared in _OF_THE_WHOLE_RUN:
        if shared in given:
            raise UserError(f"{key}.{shared} holds for the whole run. Set optimizer.{shared}.")
    refuse_replaced_arguments(key, given)
    own = {k: v for k, v in given.items() if k not in Selection.model_fields}
    inherited = {field: getattr(whole, field) for field in OptimizerConfig.model_fields}
    arguments = whole.component
    if own.get("_target_", arguments["_target_"]) != arguments["_target_"]:
        arguments = {}  # They were meant for another class.
    try:
        selection = Selection.model_validate({k: v for k, v in given.items() if k not in own})
        settings = OptimizerConfig.model_validate(inherited | arguments | own)
    except ValidationError as error:
        raise explain(error, key, []) from None
    # Further arguments are checked against the Keras class, when that is built.
    known = {k: v for k, v in settings.component.items() if k in arguments or k == "_target_"}
    settings = settings.model_copy(update=check_component(key, known, arguments))
    if settings.learning_rate and not whole.learning_rate:
        raise UserError(
            f"optimizer.learning_rate is 0, but the schedule of {key} follows it. To train only "
            "that group, use trainer.train_only."
        )
    return GroupConfig(selection, settings, "clip_global_norm" in given)
