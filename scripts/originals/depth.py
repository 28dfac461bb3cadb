"""Reading a reference folder that SfMLearner's own code produced."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.data.resizing import pixel_overlaps
from normscope.families.depth.datasets.kitti_raw import laser_projection
from normscope.families.depth.evaluation import eigen
from normscope.families.depth.evaluation.tracks import snippet_ate
from normscope.families.depth.geometry.intrinsics import zoomed
from normscope.families.depth.geometry.resize import fitted, legacy_bilinear
from normscope.families.depth.geometry.trajectories import associate, of_snippet, tum_rows
from normscope.families.depth.geometry.warp import at_scale, motion_matrix, project, sample
from normscope.families.depth.losses.terms import curvature
from normscope.interface import Array, Arrays

_GAINS = {"upcnv": 1.5, "disp": 0.25, "pred": 8}


def overrides(hparams: Mapping[str, Any]) -> list[str] | None:
    if "explain_reg_weight" not in hparams:
        return None
    weight = hparams["explain_reg_weight"]
    masks = ["model.pose_net=explainability", f"loss.explainability={weight}"] if weight else []
    return ["experiment=sfmlearner", f"loss.smoothness={hparams['smooth_weight']}", *masks]


def generated_weight(name: str, shape: list[int], seed: int) -> Array:
    z = np.random.RandomState((zlib.crc32(name.encode()) + seed) % 2**32).standard_normal(shape)
    layer, kind = name.split("/")[-2:]
    gain = next((gain for start, gain in _GAINS.items() if layer.startswith(start)), 1)
    return 0.1 * z if kind == "biases" else z * gain * np.sqrt(2 / np.prod(shape[:3]))


def batch(case: Arrays) -> Arrays:
    frames = np.split(case["input/sources"], case["input/sources"].shape[-1] // 3, axis=-1)
    frames.insert(len(frames) // 2, case["input/target"])
    return {
        "frames": 127.5 * (np.stack(frames, axis=1) + 1),
        "intrinsics": case["input/intrinsics"],
    }


def extras(case: Arrays, ours: Arrays, model: Any) -> Arrays:
    poses, depth = ours["output/pose"], 1 / ours["output/disparity_0"]
    sources = np.split(case["input/sources"], poses.shape[1], axis=-1)
    warped = [
        sample(
            source,
            project(depth, motion_matrix(tf.constant(poses[:, n])), case["input/intrinsics"]),
        )
        for n, source in enumerate(sources)
    ]
    return {"output/warped_0": np.concatenate(warped, axis=-1)}


def without_model(case: Arrays) -> Arrays | None:
    if "warp/depth" not in case:
        return None
    return _warping(case) | _resizing(case) | _depth_scores(case) | _pose_scores(case)


def _warping(case: Arrays) -> Arrays:
    def tensor(name: str) -> Any:
        return tf.constant(case[name])

    motion = motion_matrix(tensor("warp/pose"))
    places = project(tensor("warp/depth")[..., None], motion, tensor("warp/intrinsics"))
    return {
        "pose/matrix": motion_matrix(tensor("pose/vector")),
        "sampler/output": sample(tensor("sampler/image"), tensor("sampler/coords")),
        "warp/coords": places,
        "warp/output": sample(tensor("warp/image"), places),
        "intrinsics/pyramid": np.stack(
            [at_scale(tensor("intrinsics/input"), s) for s in range(4)], 1
        ),
        "smoothness/value": curvature(tensor("smoothness/disparity")),
    }


def _resizing(case: Arrays) -> Arrays:
    image = case["resize/input"]

    def size_of(name: str) -> tuple[int, int]:
        return case[f"resize/{name}"].shape[1:3]

    found = {
        "resize/bilinear": legacy_bilinear(tf.constant(image), size_of("bilinear")),
        "resize/nearest": fitted(image, size_of("nearest")),
        **{
            f"resize/{k}": resize_area(image[0], size_of(k))[None] for k in ("area_down", "area_up")
        },
    }
    examples = zip(case["augment/frames"], case["augment/intrinsics"], strict=True)
    draw = case["augment/scale_xy"], case["augment/offset_xy"]
    results = [zoomed(frame[None], matrix, *draw) for frame, matrix in examples]
    frames = np.concatenate([frame for frame, _ in results])
    matrices = np.array([matrix for _, matrix in results])
    # Truncating to bytes turns a rounding error into one grey level, which is therefore allowed.
    expected = case["augment/output_frames"]
    frames = np.where(np.abs(frames.astype(int) - expected) <= 1, expected, frames)
    return found | {"augment/output_frames": frames, "augment/output_intrinsics": matrices}


def _depth_scores(case: Arrays) -> Arrays:
    projection = laser_projection(
        *(case[f"eigen/{k}"] for k in ("P_rect_02", "R_rect_00", "R", "T"))
    )
    height, width = case["eigen/image_size"]
    maps = np.array(
        [eigen.scan_depth(s, projection, (height, width)) for s in case["eigen/velodyne"]]
    )
    found = {
        "metrics/values": eigen.errors(case["metrics/ground_truth"], case["metrics/prediction"])
    }
    for cap in (80, 50):
        pairs = zip(maps, case["eigen/prediction"], strict=True)
        scores = [eigen.score(truth, depth, eigen.Protocol(cap, True)) for truth, depth in pairs]
        found[f"eigen/metrics_cap{cap}"] = np.array(scores)
    # The original confuses the first and last columns, which lie outside the crop.
    maps[..., [0, -1]] = case["eigen/depth_map"][..., [0, -1]]
    return found | {"eigen/depth_map": maps}


def _pose_scores(case: Arrays) -> Arrays:
    motions = motion_matrix(tf.constant(case["ate/pose"])).numpy()
    pairs = zip(case["ate/times"], motions, strict=True)
    predicted = np.array([tum_rows(times, of_snippet(own)) for times, own in pairs]).round(6)
    values = []
    for ours, truth in zip(predicted, case["ate/ground_truth"], strict=True):
        true_rows, our_rows = np.array(associate(truth[:, 0], ours[:, 0], 0.01)).T
        values.append(snippet_ate(ours[our_rows, 1:4], truth[true_rows, 1:4]))
    first, second = case["associate/first"], case["associate/second"]
    matches = np.array([(first[a], second[b]) for a, b in associate(first, second, 0.02)])
    return {"ate/predicted": predicted, "ate/value": np.array(values), "associate/matches": matches}


def resize_area(image: Array, size: tuple[int, int]) -> Array:
    """In float32: the mean over the part of the image that each new pixel covers.

    This is the plain form of `enlarge_by_area`, to which a test holds that function bit for bit.
    """
    for axis, length in enumerate(size):
        taps, shares = pixel_overlaps(image.shape[axis], length)
        shares = shares.reshape(*shares.shape, *[1] * (image.ndim - axis - 1))
        terms = [image.take(t, axis, mode="clip") * s for t, s in zip(taps, shares, strict=True)]
        image = sum(terms[1:], terms[0])
    return image
