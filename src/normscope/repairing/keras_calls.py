"""A run's optimizer and loss as calls of Keras' classes, to print or to carry out."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from normscope.config.compiled import KERAS_SCHEDULE
from normscope.config.schema import OptimizerConfig

_SCHEDULES = "keras.optimizers.schedules"
_RATES_OF_SCHEDULES = ("initial_learning_rate", "end_learning_rate", "warmup_target", "values")
_DONE_BY_THE_LOOP = {  # Our keys, and Keras' words for them.
    "clip_global_norm": "global_clipnorm",
    "clip_variable_norm": "clipnorm",
    "clip_value": "clipvalue",
}
# Keras' defaults, which a line leaves out. Our own epsilon is as good as Keras'.
_USUAL: dict[str, tuple[Any, ...]] = {
    "beta_1": (0.9,),
    "beta_2": (0.999,),
    "epsilon": (1e-7, 1e-8),
    "momentum": (0,),
    "label_smoothing": (0,),
    "axis": (-1,),
    "reduction": ("sum_over_batch_size",),
    **dict.fromkeys(("amsgrad", "nesterov", "centered", "staircase", "from_logits"), (False,)),
}
_LOSS_CLASSES = {  # Where the class is not the function's name in capitals.
    "mse": "MeanSquaredError",
    "mae": "MeanAbsoluteError",
    "mape": "MeanAbsolutePercentageError",
    "msle": "MeanSquaredLogarithmicError",
    "kld": "KLDivergence",
    "kl_divergence": "KLDivergence",
    "bce": "BinaryCrossentropy",
}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        arguments = (f"{name}={as_python(value)}" for name, value in self.arguments.items())
        return f"{self.name}({', '.join(arguments)})"

    def made(self) -> Any:
        return resolve_name(self.name)(**self.made_arguments())

    def made_arguments(self) -> dict[str, Any]:
        return {k: v.made() if isinstance(v, Call) else v for k, v in self.arguments.items()}


def as_python(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, list):
        return f"[{', '.join(map(as_python, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_python(k)}: {as_python(v)}" for k, v in value.items()) + "}"
    return repr(float(f"{value:.6g}")) if isinstance(value, float) else str(value)


def optimizer_call(config: Mapping[str, Any]) -> Call:
    """Under a schedule of the user's own class, the rate is that schedule's highest."""
    settings = config["optimizer"]
    others = (*OptimizerConfig.model_fields, "_target_", "keras_class", "spec")
    arguments = {"learning_rate": _rate(config)}
    arguments |= {name: value for name, value in settings.items() if name not in others}
    arguments |= {theirs: settings[ours] for ours, theirs in _DONE_BY_THE_LOOP.items()}
    if settings["_target_"].endswith(".RMSprop") and settings.get("rho") == 0.9:
        del arguments["rho"]  # Adadelta has another default.
    if settings["update_every"] > 1:
        arguments["gradient_accumulation_steps"] = settings["update_every"]
    if settings["ema_decay"]:
        arguments |= {"use_ema": True, "ema_momentum": settings["ema_decay"]}
        arguments["ema_overwrite_frequency"] = settings["ema_overwrite_every"]
    return Call(settings.get("keras_class", settings["_target_"]), _unusual(arguments))


def has_own_schedule(config: Mapping[str, Any]) -> bool:
    return not config["schedule"].get("keras_class", "keras.").startswith("keras.")


def loss_call(
    name: str, arguments: Mapping[str, Any], target: Mapping[str, Any], units: int
) -> Call:
    """For an output of so many `units`, and targets as they were given. The loop converts those."""
    kind = _LOSS_CLASSES.get(name) or "".join(w[0].upper() + w[1:] for w in name.split("_") if w)
    is_one_of_many = kind.endswith("CategoricalCrossentropy")
    if target.get("task") == "classification" and (is_one_of_many or kind == "BinaryCrossentropy"):
        if units == 1 and "from_logits" not in arguments:
            kind = "BinaryCrossentropy"
        elif units > 1 and not target["is_one_hot"] and not target["keeps_given"]:
            kind = "SparseCategoricalCrossentropy"
        elif units > 1 and is_one_of_many:
            kind = f"{'' if target['is_one_hot'] else 'Sparse'}CategoricalCrossentropy"
    if "Crossentropy" in kind:
        arguments = {"from_logits": not target.get("gives_probabilities"), **arguments}
    if kind.startswith("Sparse"):
        arguments = {key: value for key, value in arguments.items() if key != "label_smoothing"}
    return Call(f"keras.losses.{kind}", _unusual(arguments))


def _unusual(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in arguments.items() if v is not None and v not in _USUAL.get(k, ())}


def _rate(config: Mapping[str, Any]) -> Any:
    rate, schedule = config["optimizer"]["learning_rate"], config["schedule"]
    kind = schedule["_target_"].rpartition(".")[2]
    if kind == "WarmupCosine":
        warmup, end = (
            schedule["warmup_steps"],
            schedule["decay_until"] or config["trainer"]["steps"],
        )
        arguments = {"initial_learning_rate": 0.0 if warmup else rate}
        arguments["decay_steps"] = max((end or 0) - warmup, 1)
        arguments |= {"alpha": schedule["final_factor"]} if schedule["final_factor"] else {}
        arguments |= {"warmup_target": rate, "warmup_steps": warmup} if warmup else {}
        return Call(f"{_SCHEDULES}.CosineDecay", arguments)
    if kind == "Exponential":
        own = _unusual({key: schedule[key] for key in ("decay_steps", "decay_rate", "staircase")})
        return Call(f"{_SCHEDULES}.ExponentialDecay", {"initial_learning_rate": rate, **own})
    if kind == "Piecewise":  # Keras changes the rate after a boundary, and the loop at it.
        boundaries = [boundary - 1 for boundary in schedule["boundaries"]]
        values = [rate * factor for factor in (1, *schedule["factors"])]
        return Call(
            f"{_SCHEDULES}.PiecewiseConstantDecay", {"boundaries": boundaries, "values": values}
        )
    if schedule["_target_"] == KERAS_SCHEDULE and not has_own_schedule(config):
        others, factor = ("_target_", "keras_class", "peak_rate"), rate / schedule["peak_rate"]
        own = _unusual({key: value for key, value in schedule.items() if key not in others})
        for key in own.keys() & _RATES_OF_SCHEDULES:
            own[key] = [factor * v for v in own[key]] if key == "values" else factor * own[key]
        return Call(schedule["keras_class"], own)
    return rate
