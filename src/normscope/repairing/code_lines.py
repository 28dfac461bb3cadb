"""A repair's overrides as the lines of Python that make the same changes to a user's program."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from normscope.config.components import spec_of
from normscope.config.overrides import is_under, key_of
from normscope.data.split_record import SplitRecord
from normscope.patterns import matches
from normscope.repairing.keras_calls import (
    Call,
    as_python,
    has_own_schedule,
    loss_call,
    optimizer_call,
)
from normscope.runs.directory import RunDirectory
from normscope.runs.task import TaskDescription, stored_task

EPOCHS_TAG = "epochs="  # A run that stands for a call of `fit` has a tag such as epochs=20.

_PENALTIES = ("optimizer.weight_decay_loss", "optimizer.weight_decay_gradient")
_OF_THE_OPTIMIZER = ("optimizer", "schedule")
_BEYOND_KERAS = (
    *("optimizer.weight_noise", "optimizer.gradient_noise", "optimizer.groups"),
    *("optimizer.layer_decay", "optimizer.accumulate", "optimizer.base_model"),
)
_LENGTH = ("trainer.steps", "trainer.epochs", "trainer.batch_size")
_STOPPING = ("trainer.patience", "trainer.min_delta", "trainer.monitor", "trainer.monitor_mode")
_OF_THE_DATA = ("data.fill_gaps", "data.scale_inputs", "data.scale_targets", "trainer.leave_out")
_NEEDING_NO_LINE = ("data.task", "trainer.eval_every", "trainer.log_every")
_WITH_A_LINE = (
    *("model.layers", "loss", "trainer.shuffle", *_OF_THE_OPTIMIZER, *_LENGTH, *_STOPPING),
    *(*_OF_THE_DATA, *_NEEDING_NO_LINE),
)


def code_lines(changes: Sequence[str], first: RunDirectory, repaired: RunDirectory) -> list[str]:
    """In the order of a program: data, layers, `compile`, `fit`. Empty but for a user's model."""
    config, keys = repaired.config(), [key_of(change) for change in changes]
    if not _is_the_users(config["model"]):
        return []
    task, assets = stored_task(repaired), (repaired.data() or {}).get("assets", {})
    lines = [
        *_data_lines(keys, config, assets),
        *_layer_lines(keys, config, task),
        *_compile_lines(keys, config, assets.get("target", {})),
        *_fit_lines(keys, config, first),
    ]
    for key, change in zip(keys, changes, strict=True):
        if not is_under(key, _WITH_A_LINE) or is_under(key, _BEYOND_KERAS):
            lines.append(f"# Also: {change}")
    return lines


def _is_the_users(model: Mapping[str, Any]) -> bool:
    key = spec_of(model, "model").factory
    return key is not None and bool(
        model.get("file") or not str(model[key]).startswith("normscope.")
    )


def _touch(keys: Sequence[str], *sections: str) -> bool:
    return any(is_under(key, sections) for key in keys)


def _data_lines(
    keys: Sequence[str], config: Mapping[str, Any], assets: Mapping[str, Any]
) -> Iterator[str]:
    data = config["data"]
    if "trainer.leave_out" in keys:
        names = [str(name) for name in config["trainer"]["leave_out"]]
        words = [name.split()[:2] for name in names]
        rows = [int(pair[-1]) for pair in words if pair[0] == "row" and pair[-1].isdecimal()]
        if len(rows) == len(names):
            yield f"x, y = (np.delete(a, {sorted(rows)}, axis=0) for a in (x, y))"
        else:
            yield f"# Delete these training examples: {as_python(names)}"
    if "data.fill_gaps" in keys and data["fill_gaps"]:
        yield "has_target = np.isfinite(y).reshape(len(y), -1).all(axis=1)"
        yield "x, y = x[has_target], y[has_target]"
        yield "x = np.where(np.isfinite(x), x, np.ma.masked_invalid(x).mean(axis=0))"
    if "data.scale_inputs" in keys and data["scale_inputs"]:
        deviations = assets.get("inputs", {}).get("", {}).get("std", ())
        axis = "axis=None" * (len(set(deviations)) == 1)  # Pixels share one scale.
        yield f"scale = keras.layers.Normalization({axis})  # Make it the model's first layer."
        yield "scale.adapt(x)"
    if "data.scale_targets" in keys and data["scale_targets"]:
        outputs = assets.get("target", {}).get("outputs", {})
        if scaled := [name for name, target in outputs.items() if target["mean"]]:
            yield f"# For the targets of {', '.join(scaled)}:"
        if any(assets.get("target", {}).get("mean") or [1]):
            yield "mean, std = y.mean(axis=0), y.std(axis=0)"
        else:  # The output cannot be negative.
            yield "mean, std = 0, np.sqrt(np.square(y).mean(axis=0))"
        yield "y = (y - mean) / std"
        yield "predictions = model.predict(x) * std + mean  # After training."


def _layer_lines(
    keys: Sequence[str], config: Mapping[str, Any], task: TaskDescription
) -> Iterator[str]:
    for pattern, settings in config["model"]["layers"].items():
        changed = {
            name: _layer_argument(name, value)
            for name, value in settings.items()
            if any(is_under(f"model.layers.{pattern}.{name}", [key]) for key in keys)
            or _touch(keys, f"model.layers.{pattern}.{name}")
        }
        layers = {
            path: layer
            for path, layer in task.layers.items()
            if path != "model" and (matches(path, [pattern]) or layer.kind == pattern)
        }
        place = ", ".join(layers) if 0 < len(layers) <= 4 else pattern
        if "trainable" in changed:
            yield f"layer.trainable = {changed.pop('trainable')}  # {place}"
        if changed:
            layer = layers.get(pattern) or next(iter(layers.values()), None)
            is_one_kind = pattern in layers or len({each.kind for each in layers.values()}) == 1
            kind = layer.kind if layer and is_one_kind else "Layer"
            module = "" if layer and layer.is_custom else "keras.layers."
            yield f"{_with_the_rest(module + kind, changed)}  # {place}"


def _layer_argument(name: str, value: Any) -> Any:
    """As `model.layers` reads it."""
    is_number = type(value) in (int, float)
    if name.endswith("regularizer") and is_number:
        return Call("keras.regularizers.L2", {"l2": value})
    if name.endswith("regularizer") and isinstance(value, dict) and value.keys() <= {"l1", "l2"}:
        return Call("keras.regularizers.L1L2", value)
    if name.endswith("initializer") and is_number:
        return Call("keras.initializers.Constant", {"value": value})
    return value


def _compile_lines(
    keys: Sequence[str], config: Mapping[str, Any], target: Mapping[str, Any]
) -> Iterator[str]:
    arguments: dict[str, Any] = {}
    of_keras = [key for key in keys if not is_under(key, (*_PENALTIES, *_BEYOND_KERAS))]
    if penalties := [
        config["optimizer"][key.partition(".")[2]] for key in keys if key in _PENALTIES
    ]:
        # Ours is a factor on half the sum of squares.
        penalty = {"kernel_regularizer": _layer_argument("regularizer", sum(penalties) / 2)}
        yield f"{_with_the_rest('keras.layers.Dense', penalty)}  # Every layer with a kernel"
    if _touch(of_keras, *_OF_THE_OPTIMIZER):
        arguments["optimizer"] = optimizer_call(config)
    loss, losses, weights = config["loss"], {}, {}
    for output, own in (loss.get("outputs") or {"": loss}).items():
        start = f"loss.outputs.{output}" if output else "loss"
        if _touch(keys, *(f"{s}.{k}" for s in (start, "loss") for k in ("name", "arguments"))):
            name, of_output = own["name"] or "", target.get("outputs", {"": target}).get(output, {})
            classes = (of_output.get("shape") or [1])[-1]
            units = 1 if classes == 2 and "binary" in name.lower() else classes  # Most likely.
            losses[output] = loss_call(name, own["arguments"], of_output, units)
        weights[output] = own["weight"]
    if losses:
        arguments["loss"] = losses.get("", losses)
    if any(key.startswith("loss.") and key.endswith(".weight") for key in keys):
        arguments["loss_weights"] = weights.get("", weights)
    if arguments:
        is_a_peak = "optimizer" in arguments and has_own_schedule(config)
        remark = "  # Keep your schedule, with this as its highest rate." * is_a_peak
        yield _with_the_rest("model.compile", arguments) + remark


def _fit_lines(
    keys: Sequence[str], config: Mapping[str, Any], first: RunDirectory
) -> Iterator[str]:
    trainer, arguments = config["trainer"], dict[str, Any]()
    steps_per_epoch = _steps_per_epoch(first, trainer["batch_size"])
    if _touch(keys, *_LENGTH) and steps_per_epoch:
        arguments["epochs"] = math.ceil(trainer["epochs"] or trainer["steps"] / steps_per_epoch)
    elif _touch(keys, *_LENGTH):
        arguments |= {"epochs": 1, "steps_per_epoch": trainer["steps"]}
    if "trainer.batch_size" in keys:
        arguments["batch_size"] = trainer["batch_size"]
    if "trainer.shuffle" in keys:
        arguments["shuffle"] = trainer["shuffle"]
    if "loss.class_weights" in keys:
        weights = config["loss"]["class_weights"]
        if weights == "balanced":
            counts = (first.data() or {}).get("sizes", {}).get("class_counts", ())
            weights = [round(sum(counts) / len(counts) / max(count, 1), 3) for count in counts]
        arguments["class_weight"] = dict(enumerate(weights)) if type(weights) is list else weights
    remark = ""
    if _touch(keys, *_STOPPING) and trainer["patience"]:
        epochs = math.ceil(trainer["patience"] * trainer["eval_every"] / (steps_per_epoch or 1))
        stopping = {"patience": epochs, "restore_best_weights": True}
        arguments["callbacks"] = [Call("keras.callbacks.EarlyStopping", stopping)]
        remark = "  # It needs validation data."
    elif "trainer.patience" in keys:
        arguments["callbacks"], remark = [], "  # Without EarlyStopping."
    if arguments:
        yield _with_the_rest("model.fit", arguments) + remark


def _steps_per_epoch(first: RunDirectory, batch_size: int) -> int | None:
    """At another `batch_size` than the first run's. None for a stream."""
    config, record = first.config(), SplitRecord.read(first.splits_path)
    trainer, rows = config["trainer"], len(record.ids.get("train", ())) if record else 0
    for tag in config["tags"]:
        if tag.startswith(EPOCHS_TAG) and (epochs := tag.removeprefix(EPOCHS_TAG)).isdecimal():
            rows = trainer["steps"] * trainer["batch_size"] // int(epochs)
    return math.ceil(rows / batch_size) or None


def _with_the_rest(name: str, arguments: Mapping[str, Any]) -> str:
    """A call in which `...` stands for the arguments that stay."""
    return str(Call(name, dict(arguments))).replace("(", "(..., ", 1)
