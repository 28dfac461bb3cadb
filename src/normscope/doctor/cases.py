"""A small model of each family, and the generated batch that it is trained on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from normscope.config.compose import Composer
from normscope.config.schema import Config
from normscope.interface import Arrays

BATCH_SIZE, STEPS = 8, 3
_SIDE, _WORDS, _CLASSES = 32, 12, 4
_CONVNET = ("model.backbone.widths=[8,16]", "model.backbone.depths=[1,1]")
# Plain ops and no dropout, since a GPU would draw other masks.
_COMMON = ("optimizer=sgd", "model.dropout=0", "hardware.fast_cpu_ops=false")


class Case(NamedTuple):
    overrides: tuple[str, ...]
    sizes: dict[str, Any]
    stored: tuple[float, ...]  # On an x86-64 CPU: the first gradient's norm, and each step's loss.
    learning_rate: float = 0.01  # The losses must fall by far more than the tolerance.


CASES = {
    "vqa": Case(
        ("model=vqa_recurrent", "model.num_steps=1"),
        {"vocab_size": _WORDS, "num_answers": _CLASSES},
        (15.6649, 3.35596, 1.26365, 1.08522),
    ),
    "siamese": Case(
        ("model=siamese", *_CONVNET, "model.head_layers=2"),
        {"target": {"kind": "vector", "shape": [6]}},
        (6.72856, 1.54327, 1.10883, 0.448619),
    ),
    "taskonomy": Case(
        (
            "model=taskonomy_dense",
            *_CONVNET,
            "model.decoder_widths=[16,8]",
            "model.upsampling_layers=[3]",
        ),
        {"target": {"kind": "map", "shape": [_SIDE, _SIDE, 3]}},
        (0.658741, 0.524377, 0.520083, 0.512226),
    ),
    "depth": Case(
        ("model=depth_pose", *_CONVNET, "model.num_scales=1", "model.pose_widths=[8,16]"),
        {"num_sources": 2},
        (0.145012, 1.33738, 1.32371, 1.3035),
        learning_rate=0.5,
    ),
    "meta": Case(("model=maml",), {}, (0.984406, 2.7898, 2.78006, 2.76505)),
    "keras": Case(("model=keras",), {}, (0.562701, 1.41434, 1.4112, 1.40553)),
}


def config_of(case: Case, overrides: Sequence[str]) -> Config:
    return Composer().compose([*case.overrides, *_COMMON, *overrides]).config


def batch_of(family: str) -> Arrays | None:
    """None where the model's own data is generated at once, and alike on every machine."""
    random, size, side = np.random.default_rng(0), BATCH_SIZE, _SIDE

    def images(*leading: int) -> Any:
        """Blocks of 4 x 4 pixels, so that a warp's gradient is not mere noise."""
        coarse = random.integers(256, size=(*leading, side // 4, side // 4, 3), dtype=np.uint8)
        return coarse.repeat(4, axis=-2).repeat(4, axis=-3)

    if family == "vqa":
        question = random.integers(1, _WORDS, (size, 6), np.int32)
        return {"image": images(size), "question": question, "answers": question[:, :1] % 3 + 1}
    if family == "siamese":
        return {"images": images(size, 2), "vector": random.random((size, 6), np.float32)}
    if family == "taskonomy":
        image, mask = images(size), np.ones((size, side, side, 1), np.float32)
        return {"image": image, "map": image / np.float32(255), "mask": mask}
    if family == "depth":
        camera = np.array(
            [[[side, 0, side / 2], [0, side, side / 2], [0, 0, 1]]] * size, np.float32
        )
        return {"frames": images(size, 3), "intrinsics": camera}
    return None
