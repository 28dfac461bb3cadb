"""The names that SfMLearner's and DF-Net's TensorFlow 1 code gave to their variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from normscope.errors import UserError
from normscope.interface import Arrays
from normscope.patterns import rewritten


def describe(
    model: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
) -> tuple[dict[str, Any], Arrays]:
    """Reads the snippet's length off the pose net, and takes three frames without one."""
    if model["depth_net"] != "dispnet":
        raise UserError("The originals have model.depth_net=dispnet. See experiment=sfmlearner.")
    first = shapes.get(f"{_pose_scope(model)}/cnv1/weights")
    length = first[2] // 3 if first else 3
    return {"num_sources": length - 1}, {"frames": np.zeros((1, length, 128, 416, 3), np.uint8)}


def data_settings(sizes: Mapping[str, Any]) -> dict[str, Any]:
    """The data's keys that the checkpoint decides."""
    return {"snippet_length": sizes["num_sources"] + 1}


def source_name(model: Mapping[str, Any], sizes: Mapping[str, Any], name: str) -> str:
    """The checkpoint's name for our variable `name`."""
    rules = [
        (r"/encoder/", "/"),
        (r"/norm/", "/BatchNorm/"),
        (r"(/conv)?/kernel$", "/weights"),
        (r"(/conv)?/bias$", "/biases"),
    ]
    if _pose_scope(model) == "pose_exp_net":
        rules += [
            (r"^pose_net/(cnv[67]|pred)/", r"pose_net/pose/\1/"),
            (r"^pose_net/(upcnv|mask)", r"pose_net/exp/\1"),
            (r"^pose_net/", "pose_exp_net/"),
        ]
    return rewritten(name, rules)


def _pose_scope(model: Mapping[str, Any]) -> str:
    return "pose_net" if model["pose_net"] == "forward_backward" else "pose_exp_net"
