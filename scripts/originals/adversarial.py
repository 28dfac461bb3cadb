"""Reading the reference folders of Taskonomy's discriminator and of its colorization."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.config.components import build
from normscope.families.taskonomy import colour_ops, colours, tf1
from normscope.interface import Arrays, Tensor, Tensors
from normscope.measuring.context import Context, within
from normscope.measuring.naming import named_weights
from normscope.measuring.recorder import record
from normscope.runtime.devices import as_tensors
from normscope.runtime.objective import Objective
from normscope.tf1_checkpoint import Tf1Checkpoint
from originals.checkpoints import assign, config_of, gradients_by_source, imported_whole

_STARTED = ("loss.start_step=1", "loss.noise=0")
_IMAGE_STRIDE, _BIN_STRIDE = 5, 9  # Of the large arrays, as the folders store them.


def taskonomy_discriminator(
    case: Arrays, hparams: Mapping[str, Any], checkpoint: Tf1Checkpoint
) -> Tensors:
    decay = f"loss.weight_decay={hparams['weight_decay']}"
    config = config_of("experiment=taskonomy/dense_adversarial", *_STARTED, decay)
    target, prediction = (
        tf.constant(case[f"input/{k}"] / np.float32(127.5) - 1) for k in ("target", "prediction")
    )
    batch = {
        "image": tf.constant(case["input/images"]),
        "map": target,
        "mask": tf.ones_like(target[..., :1]),
    }
    sizes = {"target": {"kind": "map"}}
    loss = build("loss", config.loss, **sizes)
    with within(Context(tf.constant(1), True, 0, tf.range(len(target)), lambda: loss)):
        loss(batch, {"prediction": prediction}, False)  # This builds it.
        weights = named_weights(loss)
        sources = {name: tf1.source_name(config.model, sizes, f"loss/{name}") for name in weights}
        assign(weights, sources, checkpoint)
        with tf.GradientTape(persistent=True) as tape, record("end_points") as found:
            tape.watch(prediction)
            terms = loss(batch, {"prediction": prediction}, hparams["training"])
            means = {name: total / float(count) for name, (total, count) in terms.items()}
            generator = means["adversarial"] / config.loss["adversarial_weight"]
            regularization = tf.add_n(loss.losses)
            own = means["discriminator_real"] + means["discriminator_fake"] + regularization
    trained = {name: source for name, source in sources.items() if weights[name].trainable}
    stride = hparams["subsample_stride"]
    return {
        **_logits(found["end_points"]),
        **gradients_by_source(tape, own, weights, trained, "gradient/"),
        "generator_gradient/prediction": _thinned(tape.gradient(generator, prediction), stride),
        "loss/generator": generator,
        "loss/real": 2 * means["discriminator_real"],
        "loss/fake": 2 * means["discriminator_fake"],
        "loss/regularization": regularization,
        "loss/discriminator": own,
    }


def taskonomy_colorization(
    case: Arrays, hparams: Mapping[str, Any], checkpoint: Tf1Checkpoint
) -> Tensors:
    share, decay = 1 - hparams["pixel_weight"], hparams["weight_decay"]
    config = config_of(
        *("experiment=taskonomy/colorization", *_STARTED, f"loss.adversarial_weight={share}"),
        *(f"model.weight_decay={decay}", f"loss.weight_decay={10 * decay}"),
    )
    network = imported_whole(config, checkpoint).network
    network.trained_steps = 1
    true = colours.to_lab(case["input/small_images"])[..., 1:].astype(np.float32)
    mask = case["input/bin_weights"][colours.nearest_bins(true), None]
    batch = as_tensors({"image": case["input/images"], "colours": true, "mask": mask})
    with record("end_points") as found:
        outputs = network(batch, training=hparams["training"])
        losses = Objective(config, network).losses(batch, outputs, training=hparams["training"])
    # The original neither trains nor decays `compress` beside a discriminator.
    of_critic, of_compress = sum(network.loss.losses), sum(network.model.compress.losses)
    of_generator = losses["weight_decay"] - of_critic - of_compress
    bins, shares = colour_ops.soft_bins(batch["colours"])
    distribution = np.zeros(outputs["prediction"].shape, np.float32)
    np.put_along_axis(distribution, bins.numpy(), shares.numpy(), axis=-1)
    lightness = network.loss.discriminator_inputs(batch, outputs["prediction"])[0]
    return {
        **_logits(found["end_points"]),
        "target/lightness": _thinned(lightness, _IMAGE_STRIDE),
        "target/distribution": _thinned(distribution, _BIN_STRIDE),
        "target/ab": colour_ops.target_colours(batch["colours"]),
        "output/representation": found["end_points"]["representation"],
        "output/logits": _thinned(outputs["prediction"], _BIN_STRIDE),
        "output/ab": colour_ops.mean_colours(outputs["prediction"]),
        "loss/pixel": losses["pixel"] / (1 - share),
        "loss/generator": losses["adversarial"] / share,
        "loss/generator_total": losses["pixel"] + losses["adversarial"] + of_generator,
        "loss/discriminator": losses["discriminator_real"]
        + losses["discriminator_fake"]
        + of_critic,
    }


def _logits(end_points: Tensors) -> Tensors:
    return {f"output/logits_{name}": end_points[f"loss/{name}/logits"] for name in ("real", "fake")}


def _thinned(maps: Tensor, stride: int) -> Tensor:
    return maps[:, ::stride, ::stride]


SYSTEMS = {f.__name__: f for f in (taskonomy_discriminator, taskonomy_colorization)}
