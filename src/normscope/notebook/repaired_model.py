"""A run's weights in a compiled Keras model that suits the user's own `x` and `y`."""

from collections.abc import Mapping
from typing import Any, Literal

import keras
import numpy as np

from normscope.config.compiled import MODELS_OPTIMIZER
from normscope.families.generic.compiled import is_from_keras, name_of, overrides
from normscope.families.generic.entries import by_output
from normscope.families.generic.loss_settings import OutputSettings
from normscope.families.generic.model import KerasModel
from normscope.inference.stored import config_for_use
from normscope.internals.keras import changed_copy, compile_arguments, loss_arguments, rate_source
from normscope.repairing.keras_calls import Call, has_own_schedule, loss_call, optimizer_call
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network
from normscope.runtime.restoring import restored_network, stored_data
from normscope.training.compiled_parts import optimizer_arguments, optimizer_of

_SQUASHING = ("softmax", "sigmoid")
_NEVER = -1e9  # A logit.


def repaired_model(
    run: RunDirectory, which: Literal["best", "last"], notes: list[str]
) -> keras.Model:
    """Adds to `notes` how the model differs from the one that the user's function makes."""
    config, assets = config_for_use(run), stored_data(run)["assets"]
    network = restored_network(run, config, Devices(config.hardware, owns_process=False), which)
    built: KerasModel = network.built
    for layer in (network.model, *network.layers.values()):
        vars(layer).pop("add_loss", None)  # The loop's stand-in for Keras' own.
    arguments, targets = compile_arguments(built.user_model), by_output(assets["target"])
    settings = {name: OutputSettings.of(config.loss, name) for name in targets}
    losses = {} if built.compiled.made_by else _losses(built, settings, targets)
    model = built.standalone(assets)
    if "" in losses:
        model, losses[""] = _answering_like_y(model, built, losses[""], targets[""], notes)
        arguments |= {"loss": losses[""], "loss_weights": None}
        if settings[""].weight not in (None, 1):
            arguments["loss_weights"] = settings[""].weight
        for key in ("metrics", "weighted_metrics"):  # They may go by the output's former name.
            arguments[key] = arguments[key] and keras.tree.flatten(arguments[key])
    elif losses:
        weights = {name: settings[name].weight for name in losses}
        is_by_name = isinstance(arguments["loss"], Mapping)
        arguments["loss"] = losses if is_by_name else built.as_outputs(losses)
        arguments["loss_weights"] = weights if is_by_name else built.as_outputs(weights)
    arguments["optimizer"] = _optimizer(network, targets, notes)
    if model is not built.user_model:  # A file would hold the unrepaired settings too.
        built.user_model.compiled, built.user_model.optimizer = False, None
        if overrides(built.user_model, "compute_loss"):
            notes.append("The model wraps yours, so its evaluate and fit lack your compute_loss.")
    if not model.built:
        model(built.first_pass.inputs)
    model.compile(**arguments)
    model.optimizer.build(model.trainable_variables)  # Or Keras warns on loading the saved model.
    return model


def _optimizer(network: Network, targets: Mapping[str, Any], notes: list[str]) -> keras.Optimizer:
    """It starts afresh."""
    config, compiled = network.config.model_dump(), optimizer_of(network)
    factors = [factor for target in targets.values() for factor in target["gradient_factors"]]
    if factors and config["optimizer"]["_target_"] == "keras.optimizers.SGD":
        config["optimizer"]["learning_rate"] *= min(factors)
        notes.append(
            f"The model's loss is in y's units, so its rate is {min(factors):.3g} times the run's."
        )
    call = optimizer_call(config)
    kind, arguments = None, call.made_arguments()
    if config["optimizer"]["_target_"] == MODELS_OPTIMIZER:
        kind, arguments = type(compiled), optimizer_arguments(compiled) | arguments
    if has_own_schedule(config) and arguments["learning_rate"] == config["schedule"]["peak_rate"]:
        arguments["learning_rate"] = rate_source(compiled)
    return kind(**arguments) if kind else Call(call.name, arguments).made()


def _losses(
    built: KerasModel, settings: Mapping[str, OutputSettings], targets: Mapping[str, Any]
) -> dict[str, keras.Loss]:
    losses = {}
    for name, own in settings.items():
        kept = own.compiled_loss(built.compiled, name)
        if kept is not None and (targets[name]["keeps_given"] or not is_from_keras(kept)):
            losses[name] = kept
        elif own.name:
            units = _end_of(built, name)[0]
            losses[name] = loss_call(own.name, own.arguments, targets[name], units).made()
    return losses


def _end_of(built: KerasModel, output: str) -> tuple[int, str]:
    """The output's width, and its last activation."""
    end = built.first_pass.ends[output]
    return end.tensor.shape[-1] if end.tensor.shape.rank > 1 else 1, "".join(end.functions[-1:])


def _answering_like_y(
    model: keras.Model,
    built: KerasModel,
    loss: keras.Loss,
    target: Mapping[str, Any],
    notes: list[str],
) -> tuple[keras.Model, keras.Loss]:
    """With probabilities unless the user asked for logits, and a column for each label."""
    (units, function), added = _end_of(built, ""), []
    had_logits = loss_arguments(built.compiled.losses.get("") or loss).get("from_logits")
    if loss_arguments(loss).get("from_logits") and not had_logits and function not in _SQUASHING:
        function = "sigmoid" if name_of(loss).startswith("binary") else "softmax"
        added.append(keras.layers.Activation(function, name="probabilities", dtype="float32"))
        loss = changed_copy(loss, {"from_logits": False})
        notes.append(f"The model ends in a {function} besides, so that it gives probabilities.")
    labels = [int(label) for label in target["classes"]] if target["is_renumbered"] else []
    if labels and min(labels) >= 0 and name_of(loss).startswith("sparse"):
        added.append(_column_for_each(labels, units, 0 if function in _SQUASHING else _NEVER))
        notes.append("The model has a column for each label as it was given.")
    elif target["classes"] and not target["keeps_given"]:
        notes.append(
            "The model's outputs, its evaluate and its fit go by the classes' new numbers."
        )
    return _followed_by(model, added) if added else model, loss


def _column_for_each(labels: list[int], units: int, of_the_others: float) -> keras.Layer:
    kernel = np.zeros((units, max(labels) + 1))
    kernel[range(len(labels)), labels] = 1
    layer = keras.layers.Dense(kernel.shape[1], name="labels", trainable=False, dtype="float32")
    layer.build((None, units))
    layer.set_weights([kernel, np.where(kernel.any(axis=0), 0, of_the_others)])
    return layer


def _followed_by(model: keras.Model, layers: list[keras.Layer]) -> keras.Model:
    if not isinstance(model, keras.Function):
        return keras.Sequential([model, *layers], name=f"repaired_{model.name}")
    output = model.outputs[0]
    for layer in layers:
        output = layer(output)
    return keras.Model(model.input, output, name=model.name)
