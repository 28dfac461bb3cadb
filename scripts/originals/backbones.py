"""The backbones that load a TensorFlow 1 checkpoint themselves."""

from typing import Any

from normscope.config.components import build
from normscope.interface import Arrays, Tensors
from normscope.measuring.recorder import record
from normscope.tf1_checkpoint import Tf1Checkpoint
from originals.checkpoints import config_of


def backbone(case: Arrays, hparams: dict[str, Any], checkpoint: Tf1Checkpoint) -> Tensors:
    settings = config_of(f"backbone={hparams['backbone']}").model["backbone"]
    settings |= {"weights": str(checkpoint.prefix), "classes": hparams["num_classes"]}
    ours = {}
    for head in (name.removeprefix("output/") for name in case if name.startswith("output/")):
        network = build("backbone", settings | {"end_point": head})
        network(case["input/images"])
        network.load_pretrained()
        with record("end_points") as found:
            ours[f"output/{head}"] = network(case["input/images"])[:, 0, 0]
        for name, values in found["end_points"].items():
            stage = name.removeprefix("backbone/")
            stride = hparams["subsample_strides"].get(stage, 1)
            ours[f"end_points/{stage}"] = values[:, ::stride, ::stride]
    return ours


SYSTEMS = {"backbone": backbone}
