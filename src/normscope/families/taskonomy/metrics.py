"""Metrics in units that people read. They see targets and predictions unstandardised.

A metric gives a value per example, and NaN for an example that it cannot judge.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from normscope.families.taskonomy import colours
from normscope.families.taskonomy.geometry import degrees_between, degrees_of_turn
from normscope.families.taskonomy.maps import metres
from normscope.interface import Array, Arrays


def roc_auc(scores: Array, positive: Array) -> float:
    """The chance that a positive outscores a negative, a tie counting half. NaN without both."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    if not (len(negatives) and len(positives)):
        return float("nan")
    below = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / 2 / len(negatives))


def _means(values: Arrays) -> dict[str, float]:
    judged = {name: v[~np.isnan(v)] for name, v in values.items() if not name.startswith("_")}
    return {name: float(v.mean()) if len(v) else float("nan") for name, v in judged.items()}


@dataclass(frozen=True)
class Metric:
    """Values whose name starts with `_` are only for `summarize`. The first is the headline."""

    measure: Callable[[Arrays, Array], Arrays]
    summarize: Callable[[Arrays], dict[str, float]] = _means


def _over_pixels(values: Array, mask: Array) -> Array:
    """Each image's mean of `values` [batch, height, width] over the pixels that count."""
    counted = mask.reshape(values.shape) != 0
    counts = counted.sum(axis=(1, 2))
    return np.where(counted, values, 0).sum(axis=(1, 2)) / np.where(counts, counts, np.nan)


def _classes(truth: Arrays, logits: Array) -> Arrays:
    if "label" in truth:
        return {"accuracy": (logits.argmax(axis=-1) == truth["label"]) * 1.0}
    agrees = logits.argmax(axis=-1) == truth["distribution"].argmax(axis=-1)
    return {"accuracy": np.where(truth["mask"][:, 0] != 0, agrees, np.nan)}


def _match(truth: Arrays, logits: Array) -> Arrays:
    ranking = {"_score": logits[:, 1] - logits[:, 0], "_same": truth["label"] == 1}
    return _classes(truth, logits) | ranking


def _axes(truth: Arrays, prediction: Array) -> Arrays:
    angles = degrees_between(prediction.reshape(-1, 3, 3), truth["vector"].reshape(-1, 3, 3))
    return {"angle_degrees": angles.mean(axis=-1)}


def _poses(truth: Arrays, prediction: Array) -> Arrays:
    ours, true = (poses.reshape(len(poses), -1, 6) for poses in (prediction, truth["vector"]))
    return {
        "rotation_degrees": degrees_of_turn(ours[..., :3], true[..., :3]).mean(axis=-1),
        "translation_metres": np.linalg.norm(ours[..., 3:] - true[..., 3:], axis=-1).mean(axis=-1),
    }


def _layout(truth: Arrays, prediction: Array) -> Arrays:
    difference = prediction - truth["vector"]
    return {
        "centre_metres": np.linalg.norm(difference[:, :3], axis=-1),
        "rotation_degrees": degrees_of_turn(prediction[:, 3:6], truth["vector"][:, 3:6]),
        "extent_metres": np.abs(difference[:, 6:]).mean(axis=-1),
    }


def _depth(truth: Arrays, prediction: Array) -> Arrays:
    ours, true = (np.maximum(metres(depth[..., 0]), 1e-3) for depth in (prediction, truth["map"]))
    mask = truth["mask"]
    return {
        "abs_rel": _over_pixels(np.abs(ours - true) / true, mask),
        "rmse_metres": np.sqrt(_over_pixels(np.square(ours - true), mask)),
        "a1": _over_pixels(np.maximum(ours / true, true / ours) < 1.25, mask),
    }


def _normals(truth: Arrays, prediction: Array) -> Arrays:
    angles = degrees_between(prediction, truth["map"])
    return {
        "angle_degrees": _over_pixels(angles, truth["mask"]),
        "within_11_25_degrees": _over_pixels(angles < 11.25, truth["mask"]),
        "within_30_degrees": _over_pixels(angles < 30, truth["mask"]),
    }


def _values(truth: Arrays, prediction: Array) -> Arrays:
    errors = np.abs(prediction - truth["map"]).mean(axis=-1)
    return {"mean_absolute_error": _over_pixels(errors, truth["mask"])}


def _image(truth: Arrays, prediction: Array) -> Arrays:
    errors = np.square((prediction.clip(-1, 1) - truth["map"]) / 2).mean(axis=(1, 2, 3))
    return {"psnr_db": -10 * np.log10(np.maximum(errors, 1e-10))}


def _colours(truth: Arrays, logits: Array) -> Arrays:
    """Each measure comes with that of a constant answer: grey, or the bins' frequencies."""
    ours, bins = colours.mean_colours(logits), truth["bin"]
    shifted = logits - logits.max(axis=-1, keepdims=True)
    chosen = np.take_along_axis(shifted, bins[..., None], axis=-1)[..., 0]
    by_pixel = {
        "ab_error": np.linalg.norm(ours - truth["colours"], axis=-1),
        "ab_error_grey": np.linalg.norm(truth["colours"], axis=-1),
        "cross_entropy": np.log(np.exp(shifted).sum(axis=-1)) - chosen,
        "cross_entropy_prior": -np.log(truth["frequency"]),
        "accuracy": logits.argmax(axis=-1) == bins,
    }
    return {name: values.mean(axis=(1, 2)) for name, values in by_pixel.items()}


def _segments(truth: Arrays, embeddings: Array) -> Arrays:
    """How well the distance between two pixels' vectors tells whether they share a segment."""
    areas = []
    for embedding, (rows, columns, ids) in zip(embeddings, truth["segments"].mT, strict=True):
        vectors, pairs = embedding[rows, columns], np.triu_indices(len(ids), 1)
        lengths = np.square(vectors).sum(axis=-1)
        nearness = 2 * vectors @ vectors.T - lengths - lengths[:, None]
        areas.append(roc_auc(nearness[pairs], (ids == ids[:, None])[pairs]))
    return {"roc_auc": np.array(areas)}


def _pixel_classes(truth: Arrays, logits: Array) -> Arrays:
    ours, true, counted = logits.argmax(axis=-1), truth["label_map"], truth["mask"] != 0

    def histograms(classes: Array, where: Array) -> Array:
        pairs = zip(classes, where, strict=True)
        return np.array([np.bincount(c[w], minlength=logits.shape[-1]) for c, w in pairs])

    return {
        "pixel_accuracy": _over_pixels(ours == true, counted),
        "_both": histograms(true, counted & (ours == true)),
        "_ours": histograms(ours, counted),
        "_true": histograms(true, counted),
    }


def _mean_iou(values: Arrays) -> dict[str, float]:
    """Over the whole split, and over the classes that occur in its labels."""
    both, ours, true = (values[name].sum(axis=0) for name in ("_both", "_ours", "_true"))
    return _means({"miou": both[true > 0] / (ours + true - both)[true > 0], **values})


CLASSES = Metric(_classes)
MATCH = Metric(_match, lambda v: _means(v) | {"roc_auc": roc_auc(v["_score"], v["_same"])})
AXES = Metric(_axes)
POSES = Metric(_poses)
LAYOUT = Metric(_layout)
DEPTH = Metric(_depth)
NORMALS = Metric(_normals)
VALUES = Metric(_values)
IMAGE = Metric(_image)
COLOURS = Metric(_colours)
SEGMENTS = Metric(_segments)
PIXEL_CLASSES = Metric(_pixel_classes, _mean_iou)
