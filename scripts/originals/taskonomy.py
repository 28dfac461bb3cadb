"""Reading a reference folder that Taskonomy's own code produced."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.families.siamese.model import chained
from normscope.families.taskonomy import geometry, losses, metrics
from normscope.families.taskonomy.adversarial import adversarial_terms
from normscope.families.taskonomy.models.base import kernel_decay
from normscope.families.taskonomy.tasks import TASKS
from normscope.interface import Array, Arrays, Tensor
from normscope.measuring.recorder import record
from originals.checkpoints import generated_weight as generated_weight

_KEYS = {
    "encoder_weight_decay": "model.weight_decay",
    "head_weight_decay": "model.head_weight_decay",
    "head_hidden_size": "model.hidden_dim",
    "head_layers": "model.head_layers",
    "loss": "loss",
    "task_loss_multiplier": "loss.weight",
    "task": "data.task",
}
_SUBSAMPLING = 5  # Of a dense prediction.
_DOUBLED = (
    losses.SoftSoftmax,
    losses.MeanSquaredError,
    losses.MeanAbsoluteError,
    losses.PixelSoftmax,
)


def overrides(hparams: Mapping[str, Any]) -> list[str] | None:
    if hparams.get("architecture") not in ("feedforward", "siamese", "encoder_decoder"):
        return None
    recipe = "dense" if hparams["architecture"] == "encoder_decoder" else hparams["task"]
    return [
        f"experiment=taskonomy/{recipe}",
        f"optimizer.weight_decay_in_total={not hparams['omit_weight_reg']}",
        *(f"{ours}={hparams[key]}" for key, ours in _KEYS.items() if key in hparams),
    ]


def batch(case: Arrays) -> Arrays:
    images, target = case["input/images"], case["input/target"]
    if "input/mask" in case:
        return {"image": images, "map": target, "mask": case["input/mask"]}
    return {"images" if images.ndim == 5 else "image": images, "vector": target}


def extras(case: Arrays, ours: Arrays, model: Any) -> Arrays:
    prediction, decay = ours["output/prediction"], ours["loss/weight_decay"]
    name = next(n for n in ours if n.startswith("loss/") and n[5:] not in ("total", "weight_decay"))
    plain = next(c for c in _loss_classes() if f"loss/{c.name}" == name)()
    with record("end_points") as in_training:
        if "training/representation" in case:
            model(tf.nest.map_structure(tf.constant, batch(case)), training=True)
    subsampled = prediction
    if subsampled.ndim == 4:
        subsampled = prediction[:, ::_SUBSAMPLING, ::_SUBSAMPLING]
    return {
        "output/prediction": subsampled,
        "output/representation": _representation({k: ours[k] for k in ours if "end_points" in k}),
        "training/representation": _representation(in_training["end_points"]),
        "loss/task": _value(plain, prediction, **batch(case)),
        "loss/regularization": decay,
    }


def without_model(case: Arrays) -> Arrays | None:
    if "masked_l1/prediction" not in case:
        return None
    return _losses(case) | _geometry(case)


def _losses(case: Arrays) -> Arrays:
    found: Arrays = {}

    def add(group: str, kind: type[losses.WeightedLoss], output: str, **fields: str) -> Arrays:
        given = {key: case[f"{group}/{field}"] for key, field in fields.items()}
        prediction = case[f"{group}/{output}"]
        found[f"{group}/value"] = _value(kind(), prediction, **given)
        found[f"{group}/in_total"] = _value(
            kind(weight=1 + (kind in _DOUBLED)), prediction, **given
        )
        if group in ("sparse_softmax", "soft_softmax"):
            unmasked = given | {"mask": np.ones((len(prediction), 1))}  # As the original scores.
            found[f"{group}/accuracy"] = metrics.CLASSES.measure(unmasked, prediction)[
                "accuracy"
            ].mean()
        return {"prediction": prediction, **given}

    add("sparse_softmax", losses.SparseSoftmax, "logits", label="labels")
    add("soft_softmax", losses.SoftSoftmax, "logits", distribution="target", mask="mask")
    add("pixel_softmax", losses.PixelSoftmax, "logits", label_map="labels", mask="weights")
    for kind in (losses.MeanSquaredError, losses.MeanAbsoluteError, losses.L2Norm):
        add(kind.name, kind, "prediction", vector="target")
    given = add("triplet", losses.PoseTriplet, "prediction", vector="target")
    robust = losses.PoseTriplet(threshold=float(case["triplet/threshold"]))
    found["triplet/value_robust"] = _value(robust, **given)
    given = add("robust_l2", losses.RobustL2, "prediction", vector="target")
    threshold = float(case["robust_l2/threshold"])
    found["robust_l2/value"] = _value(losses.RobustL2(threshold=threshold), **given)
    found["robust_l2/per_example"] = losses.distances(
        given["prediction"], given["vector"], threshold
    )
    for masked in (losses.MaskedL1, losses.MaskedL2):
        given = add(masked.name, masked, "prediction", map="target", mask="mask")
        ones, weights = np.ones_like(given["mask"]), case[f"{masked.name}/weights"]
        for name, mask in {"weighted": weights, "unmasked": ones, "empty_mask": 0 * ones}.items():
            found[f"{masked.name}/value_{name}"] = _value(masked(), **given | {"mask": mask})
    given = add("pixel_pair", losses.PixelPair, "embedding", segments="target")
    for name, factor in (("times_4", 4), ("zero_embedding", 0)):
        scaled = given | {"prediction": factor * given["prediction"]}
        found[f"pixel_pair/value_{name}"] = _value(losses.PixelPair(), **scaled)
    terms = adversarial_terms(case["adversarial/logits_real"], case["adversarial/logits_fake"])
    for name, (total, count) in zip(("generator", "real", "fake"), terms.values(), strict=True):
        found[f"adversarial/{name}"] = total / float(count)
    decay = kernel_decay(float(case["regularization/weight_decay"]))
    return found | {"regularization/value": decay(case["regularization/weights"])}


def _geometry(case: Arrays) -> Arrays:
    first, second = (tf.constant(case[f"compose/pose_{pair}"]) for pair in (12, 23))
    found = {"compose/pose_13": chained(first, second, geometry.FIXATED_POSE_SCALE)}
    cameras = geometry.Cameras(
        case["geometry/camera_location"],
        geometry.rotation(case["geometry/camera_rotation_final"]),
        case["geometry/bounding_box_ranges"],
    )
    for name, compute in {
        "room_layout": geometry.room_layouts,
        "vanishing_point": geometry.vanishing_points,
        "fix_pose": geometry.relative_poses,
        "non_fixated_pose": geometry.relative_poses,
        "ego_motion": geometry.relative_poses,
    }.items():
        task = TASKS[name]
        rows = np.arange(len(cameras.positions))
        values = compute(
            cameras.take(np.lib.stride_tricks.sliding_window_view(rows, task.sees.count))
        )
        found[f"geometry/{name}"] = (
            task.target.scale.applied(values) if task.target.scale else values
        )
    return found


def _loss_classes() -> list[type[losses.WeightedLoss]]:
    direct = losses.WeightedLoss.__subclasses__()
    return [*direct, *(kind for parent in direct for kind in parent.__subclasses__())]


def _value(loss: losses.WeightedLoss, prediction: Array, **given: Array) -> Tensor:
    inputs, outputs = tf.nest.map_structure(tf.constant, (given, {"prediction": prediction}))
    total, count = loss(inputs, outputs, False)[loss.name]
    return tf.math.divide_no_nan(total, tf.cast(count, tf.float32))


def _representation(end_points: Arrays) -> Array:
    towers = [value for name, value in end_points.items() if name.endswith("/representation")]
    return np.stack(towers, axis=1) if len(towers) > 1 else np.array(towers[0] if towers else ())
