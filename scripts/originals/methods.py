"""Reading the reference folders of MAML, the learned optimizer and variational weights."""

from collections.abc import Mapping
from itertools import product
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

from normscope.families.meta.problems import Classifier, unflattened
from normscope.interface import Arrays, Tensors
from normscope.measuring.recorder import record
from normscope.runtime.devices import Devices, as_tensors
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective
from normscope.tf1_checkpoint import Tf1Checkpoint
from originals.checkpoints import assign, config_of, gradients_by_source

Hparams = Mapping[str, Any]


def maml(case: Arrays, hparams: Hparams, checkpoint: Tf1Checkpoint) -> Tensors:
    if hparams["problem"] == "sinusoid":
        kind, widths, outputs = "vector", hparams["hidden"], 1
        layers = [*(f"dense{n + 1}" for n in range(len(widths))), "head"]
        ours = [f"learner/{layer}/{role}" for layer in layers for role in ("kernel", "bias")]
        sources = {name: f"model/Variable{f'_{n}' if n else ''}" for n, name in enumerate(ours)}
    else:  # The original's convolutions also have biases, which its norms cancel.
        kind, widths, outputs = "label", [hparams["filters"]] * 4, hparams["ways"]
        sources = {"learner/head/kernel": "model/w5", "learner/head/bias": "model/b5"}
        for n in range(4):
            sources[f"learner/conv{n + 1}/kernel"] = f"model/conv{n + 1}"
            sources[f"learner/norm{n + 1}/beta"] = f"model/{n}/beta"
    keys = {"support_inputs": "support_x", "support_targets": "support_y"}
    keys |= {"query_inputs": "query_x", kind: "query_y"}
    batch = {key: case[f"input/{name}"] for key, name in keys.items()}
    sizes = {"target": {"kind": kind, "shape": [batch[kind].shape[1], outputs]}}
    steps = hparams["inner_steps"]
    settings = ["model=maml", f"model.widths={widths}", f"model.inner_steps={steps}"]
    settings.append(f"model.inner_rate={hparams['inner_rate']}")

    found: Tensors = {}
    for order in ("first_order", "second_order"):
        network = _network(sizes, batch, *settings, f"model.first_order={order == 'first_order'}")
        assign(network.weights, sources, checkpoint)
        with record("losses") as recorded:
            tape, results, losses = _taped(network, batch)
        found |= gradients_by_source(
            tape, losses["total"], network.weights, sources, f"{order}/gradient/"
        )
    means = {name: np.mean(values) for name, values in recorded["losses"].items()}
    found["output/query"], found["loss/support_before"] = (
        results["prediction"],
        means["step_0/support"],
    )
    found["loss/query_after"] = [means[f"step_{n + 1}/query"] for n in range(steps)]

    rates = {
        "inner_rates/" + name.removeprefix("learner/").replace("/", "_"): source
        for name, source in sources.items()
        if f"input/rate/{source}" in case
    }
    if rates:
        network = _network(sizes, batch, *settings, "model.learn_rates=true")
        assign(network.weights, sources, checkpoint)
        for name, source in rates.items():
            network.weights[name].assign(case[f"input/rate/{source}"])
        tape, _, losses = _taped(network, batch)
        found["learned_rates/loss"] = losses["total"]
        for names, prefix in ((sources, "gradient"), (rates, "rate_gradient")):
            found |= gradients_by_source(
                tape, losses["total"], network.weights, names, f"learned_rates/{prefix}/"
            )
    return found


def learned_optimizer(case: Arrays, hparams: Hparams, checkpoint: Tf1Checkpoint) -> Tensors:
    """The original's whole batch is one of our problems."""
    problem: dict[str, Any] = {"kind": "quadratic"}
    names, inputs, targets = ["x"], case.get("input/w"), case.get("input/y")
    if hparams["problem"] != "quadratic":
        names = [f"mlp/linear_{layer}/{role}" for layer, role in product("01", "wb")]
        images, classes = case["input/images"], len(case[f"input/{names[-1]}"])
        inputs, targets = (
            images.reshape(1, len(images), -1) / np.float32(255),
            case["input/labels"][None],
        )
        net = Classifier(inputs.shape[-1], hparams["hidden"], classes, hparams["activation"])
        problem = {"kind": "classifier", **vars(net)}
    start = np.concatenate([case[f"input/{name}"].ravel() for name in names])
    batch = {"start": start[None], "inputs": np.array([inputs]), "targets": np.array([targets])}
    unroll, scope = hparams["unroll"], "vars_optimizer/cw_deep_lstm"
    sources = {"linear/kernel": f"{scope}/linear/w", "linear/bias": f"{scope}/linear/b"}
    for layer in (f"lstm_{n + 1}" for n in range(len(hparams["layers"]))):
        sources[f"{layer}/kernel"] = f"{scope}/{layer}/w_gates"
        sources[f"{layer}/bias"] = f"{scope}/{layer}/b_gates"

    def run(steps: int, *extra: str) -> tuple[Tensors, Tensors, Tensors]:
        network = _network(
            {"problem": problem},
            batch,
            *("model=learned_optimizer", f"model.widths={hparams['layers']}", *extra),
            *(f"model.scale={hparams['scale']}", f"model.unroll={unroll}", f"model.steps={steps}"),
            f"model.log_sign={hparams['preprocess'] == 'log_and_sign'}",
        )
        assign(network.weights, sources, checkpoint)

        @tf.function(autograph=False)  # As in training, where an unroll is compiled.
        def traced() -> tuple[Tensors, Tensors, Tensors]:
            tape, outputs, losses = _taped(network, batch)
            return (
                outputs,
                losses,
                gradients_by_source(tape, losses["total"], network.weights, sources, "gradient/"),
            )

        return traced()

    outputs, losses, found = run(unroll)
    found |= {"loss/meta": losses["meta"], "loss/final": outputs["path_losses"][0, -1]}
    parts = unflattened(outputs["solution"][0], [case[f"input/{name}"].shape for name in names])
    found |= {f"output/{name}": part for name, part in zip(names, parts, strict=True)}
    later = run(2 * unroll)[0]["path_losses"][0, unroll:]
    found |= {"next_unroll/loss/meta": np.sum(later), "next_unroll/loss/final": later[-1]}
    if any(name.startswith("second_order/") for name in case):
        gradients = run(unroll, "model.second_order=true")[2]
        found |= {f"second_order/{name}": value for name, value in gradients.items()}
    return found


def two_layers(hidden: int, num_outputs: int) -> keras.Model:
    layers = keras.layers
    return keras.Sequential(
        [layers.Dense(hidden, "relu", name="l1"), layers.Dense(num_outputs, name="l2")]
    )


def variational_weights(case: Arrays, hparams: Hparams, checkpoint: Tf1Checkpoint) -> Tensors:
    """The batch is the whole training set, so its size times our loss is the negative ELBO."""
    batch = {"input": case["input/x"], "label": case["input/labels"]}
    count = len(batch["label"])
    found: Tensors = {}
    sizes = {"target": {"kind": "label", "shape": [hparams["classes"]]}, "training_examples": count}
    theirs = {
        f"l{n}/{role}": f"{short}{n}"
        for n in "12"
        for role, short in (("kernel", "w"), ("bias", "b"))
    }
    noise = {name: tf.constant(case[f"input/noise/{source}"]) for name, source in theirs.items()}
    sources = {name: f"stochastic_variables/{source}_loc" for name, source in theirs.items()}
    sources |= {
        f"{name}_scale": source.replace("_loc", "_scale") for name, source in sources.items()
    }
    for form in ("analytic", "sampled"):
        network = _network(
            sizes,
            batch,
            *("model=keras", f"model.factory={__name__}.two_layers"),
            *(f"model.arguments.hidden={hparams['hidden']}", "variational.variables=['*']"),
            *(
                f"variational.divergence={form}",
                f"variational.prior_scales={hparams['prior_scale']}",
            ),
        )
        assign(network.weights, sources, checkpoint)
        with patch.object(network.variational, "noise", return_value=noise):
            tape, outputs, losses = _taped(network, batch)
        gradients = gradients_by_source(
            tape, losses["total"], network.weights, sources, f"{form}/gradient/"
        )
        found |= {name: count * gradient for name, gradient in gradients.items()}
        found[f"{form}/negative_elbo"] = count * losses["total"]
    likelihood = -count * losses["sparse_categorical_crossentropy"]
    return found | {"output/logits": outputs["prediction"], "loss/log_likelihood": likelihood}


def _network(sizes: Mapping[str, Any], batch: Arrays, *overrides: str) -> Network:
    config = config_of(*overrides)
    return Network(config, sizes, batch, Devices(config.hardware))


def _taped(network: Network, batch: Arrays) -> tuple[tf.GradientTape, Tensors, Tensors]:
    """A training pass, with its outputs and losses."""
    inputs = as_tensors(batch)
    with tf.GradientTape(persistent=True) as tape:
        outputs = network(inputs, training=True)
        losses = Objective(network.config, network).losses(inputs, outputs, training=True)
    return tape, outputs, losses


SYSTEMS = {f.__name__: f for f in (maml, learned_optimizer, variational_weights)}
