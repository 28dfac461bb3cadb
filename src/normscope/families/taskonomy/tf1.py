"""The names that Taskonomy's TensorFlow 1 code gave to its variables."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from normscope.errors import UserError, some_of
from normscope.families.taskonomy.colours import BINS
from normscope.families.taskonomy.geometry import FIXATED_POSE_SCALE
from normscope.interface import Arrays
from normscope.patterns import rewritten

Shapes = Mapping[str, tuple[int, ...]]

_SIDE, _GRID = 256, 16
_HEAD = "three_layer_fc_network"
_ENCODER_PREFIXES = {"Feedforward": "feedforward/", "Siamese": "siamese/", "EncoderDecoder": ""}


def describe(model: Mapping[str, Any], shapes: Shapes) -> tuple[dict[str, Any], Arrays]:
    """Reads the target's size off a checkpoint, and makes a batch to build the model with."""

    def shape_of(name: str) -> tuple[int, ...]:
        if name not in shapes:
            tops = some_of(sorted({variable.split("/")[0] for variable in shapes}))
            raise UserError(
                f"The checkpoint should have {name}, but its variables lie under {tops}. Are the "
                "model and model.head_layers the right ones?"
            )
        return shapes[name]

    kind, images, width = _class_name(model), 1, model.get("representation_dim", 0)
    target: dict[str, Any]
    if kind == "Constant":
        shape = shape_of("constant_prediction")
        target = {"kind": "vector" if len(shape) == 2 else "map", "shape": shape[len(shape) == 2 :]}
    elif kind == "EncoderDecoder" and "decoder/conv_extra/weights" in shapes:
        target = {"kind": "colours", "shape": [_SIDE // 4, _SIDE // 4, len(BINS)]}
    elif kind == "EncoderDecoder":
        channels = shape_of("decoder/decoder_output/biases")[0]
        target = {"kind": "map", "shape": [_SIDE, _SIDE, channels]}
    else:
        is_triplet = f"{_HEAD}12/fc0/weights" in shapes
        head = f"{_HEAD}12" if is_triplet else _HEAD
        target = {"kind": "vector", "shape": shape_of(f"{head}/fc{model['head_layers']}/biases")}
        if is_triplet:
            target = {"kind": "pose_triplet", "shape": [18], **FIXATED_POSE_SCALE._asdict()}
        read = 16 if model["transfer"] != "none" else width
        if kind == "Siamese":
            images = max(shape_of(f"{head}/fc0/weights")[0] // (_GRID * _GRID * read), 2)
    lead = [1] if images == 1 else [1, images]
    batch: Arrays
    if model.get("decoder_only") and model["transfer"] != "pixels":
        width = shapes.get("transfer/tranfer_bn_in/gamma", [width])[0]
        batch = {"representation": np.zeros([*lead, _GRID, _GRID, width], np.float32)}
    else:
        batch = {"images" if images > 1 else "image": np.zeros([*lead, _SIDE, _SIDE, 3], np.uint8)}
    if "discriminator/conv1/weights" in shapes:  # The loss that holds it is built on a target.
        *size, channels = target["shape"]
        channels = 2 if target["kind"] == "colours" else channels
        batch[target["kind"]] = np.zeros([1, *size, channels], np.float32)
        batch["mask"] = np.ones([1, *size, 1], np.float32)
    return {"target": target}, batch


def source_name(model: Mapping[str, Any], sizes: Mapping[str, Any], name: str) -> str:
    """The checkpoint's name for our variable `name`."""
    if name == "constant":
        return "constant_prediction"
    prefix = _ENCODER_PREFIXES[_class_name(model)]
    rules: list[tuple[str, Any]] = [
        (r"/block(\d)_(\d+)/", lambda m: f"/block{m[1]}/unit_{int(m[2]) + 1}/bottleneck_v1/"),
        (r"^loss/", ""),
        (r"^backbone/", f"{prefix}encoder/"),
        (r"^compress/", f"{prefix}compress1/"),
        (r"^decoder/output/", "decoder/decoder_output/"),
        (r"/output/", f"/fc{model.get('head_layers')}/"),
        (r"/norm(\d+)/", r"/fc\1/norm/"),
        (r"^head_?(\d*)/", rf"{_HEAD}\1/"),
        (r"/input_norm/", "/tranfer_bn_in/"),  # So spelt.
        (r"/output_norm/", "/batch_normalization/"),
        (r"/first_(\d)/", r"/rep_conv_\1/"),
        (r"/second_(\d)/", r"/second_rep_conv_\1/"),
        (r"/norm/", "/BatchNorm/"),
        (r"(/conv)?/kernel$", "/weights"),
        (r"(/conv)?/bias$", "/biases"),
    ]
    if sizes["target"]["kind"] == "colours":
        rules.append((r"^(decoder/\w*conv)(\d+)/", _colorization_layer))
    return rewritten(name, rules)


def _colorization_layer(match: re.Match[str]) -> str:
    """The original slips an unnumbered layer in after its sixth."""
    number = int(match[2])
    return f"{match[1]}{'_extra' if number == 7 else number - (number > 7)}/"


def _class_name(model: Mapping[str, Any]) -> str:
    return model["_target_"].rpartition(".")[2]
