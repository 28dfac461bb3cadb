"""A generated run of four dense layers, which a test changes until it has one known mistake."""

import json

import numpy as np

from histories import LAYERS, STEPS, healthy, write_run
from normscope.runs.directory import RunDirectory

# Statistics of a sample, as task.json has them.
USUAL = {"low": -3, "high": 3, "mean": 0, "std": 1, "whole": False, "distinct": 500}
CLASSES = USUAL | {"low": 0, "high": 4, "mean": 2, "whole": True, "distinct": 5}
# Terms of a loss.
SPARSE = {"kind": "sparse", "output_shape": [32, 5], "target_shape": [32], "targets": CLASSES}
CLASSIFIER = SPARSE | {"functions": ["softmax"], "outputs": USUAL | {"mean": 1 / 5}}
_CONFIG = {"optimizer": {"learning_rate": 1e-3}, "collections": {"names": ["gradients"]}}


def history(
    folder,
    *,
    skill=0.5,
    loss=None,
    curves=None,
    term=None,
    layers=None,
    task=None,
    variables=None,
    example_losses=None,
    config=_CONFIG,
    **state,
):
    """A regression whose loss falls from the constant's, which is 1, to 1 - `skill`.

    `curves` maps tags to a number, to a value for each of `STEPS`, or to None for a tag that is
    not logged. A `*` stands for each layer. `term`, `layers` and `task` change task.json,
    `variables` replaces their order in layers.json, `example_losses` are those of all training
    examples at the end, and further arguments go into run.json.
    """
    loss = 1 - skill * (1 - np.exp(-(STEPS - 1) / 60)) if loss is None else loss
    losses = ("losses/total", "losses_mean/total", "losses_sampled/total", "eval/losses/total")
    changes = dict.fromkeys(losses, loss) | {"losses_max/total": loss + 0.2 * abs(loss)}
    changes |= {"losses_constant/total": 1, "kernel_gain/*": 1, "kernel_spread/*": 1}
    logged = healthy()
    for tags, values in [*changes.items(), *(curves or {}).items()]:
        logged |= {tags.replace("*", layer): values for layer in LAYERS}
    logged = {tag: np.broadcast_to(v, len(STEPS)) for tag, v in logged.items() if v is not None}
    write_run(folder, logged, config=config, **state)
    if variables:
        order = {"activations": LAYERS, "variables": variables}
        (folder / "layers.json").write_text(json.dumps(order))
    shapes = {"output_shape": [32, 1], "target_shape": [32, 1], "outputs": USUAL, "targets": USUAL}
    total = {"loss": "mse", "kind": "squared", "layer": "head", "linear_skill": 0.4} | shapes
    described = {
        "terms": {"total": total | (term or {})},
        "layers": with_activation("relu") | (layers or {}),
    }
    (folder / "task.json").write_text(json.dumps(described | (task or {})))
    if example_losses is not None:
        highest, size = sorted(example_losses, reverse=True)[:50], len(example_losses)
        ranking = {"weights_step": 500, "size": size, "scored": size, "likely_wrong": None}
        ranking |= {"mean_loss": np.mean(example_losses), "highest": highest, "examples": []}
        (folder / "examples.json").write_text(json.dumps({"ranking": ranking}))
    return RunDirectory(folder)


def with_activation(name):
    return {layer: {"kind": "Dense", "activation": name} for layer in LAYERS}


def from_step(step, before, after):
    return np.where(step > STEPS, before, after)


def at_step(step, usual, then):
    return np.where(step == STEPS, then, usual)
