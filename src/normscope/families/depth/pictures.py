"""A snippet or a pair for the dashboards. Batches and outputs hold one example."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

from normscope.data.pictures import PANEL_HEIGHT, captioned, coloured, enlarged
from normscope.families.depth.evaluation.scorers import pair_errors, synthesize
from normscope.families.depth.evaluation.tracks import Track
from normscope.families.depth.geometry.trajectories import aligned
from normscope.families.depth.snippets import explainability_logits
from normscope.interface import Array, Arrays, Sample

_LARGE_ERROR = 64  # Grey levels.


class RefinedView(NamedTuple):
    """What a picture shows of a refined snippet. It is small, since a whole split's are kept."""

    levels: Array  # uint8 [height, width]: the disparity, up to its 98th percentile.
    corrected: Array  # Its bits, packed.
    track: Track | None = None

    @classmethod
    def of(cls, disparity: Array, corrected: Array) -> "RefinedView":
        finite = np.nan_to_num(disparity)
        levels = np.interp(finite, np.percentile(finite, [0, 98]), [0, 255]).astype(np.uint8)
        return cls(levels, np.packbits(corrected))


def draw_snippet(
    name: str, batch: Arrays, outputs: Arrays, track: Track | None, refined: RefinedView | None
) -> Sample:
    seen, disparity = synthesize(batch, outputs), outputs["disparity_0"][0, ..., 0]
    last = len(seen.warped) - 1
    odds = explainability_logits(tf.nest.map_structure(tf.constant, outputs), 0, last)
    if odds is None:
        mask, meaning = seen.errors[0] < seen.unwarped_errors[0], "where warping helps"
    else:
        mask, meaning = tf.sigmoid(odds).numpy()[0, ..., 0], "explainability"
    panels = [
        seen.target[0],
        coloured(disparity, *np.percentile(np.nan_to_num(disparity), [0, 98])),
        seen.warped[last, 0],
        coloured(seen.errors[0], 0, _LARGE_ERROR),
        np.dstack([255 * mask] * 3),
    ]
    error, spread = float(seen.errors.mean()), float(disparity.std() / disparity.mean())
    plan = "no trajectory"
    if track is not None:
        plan = "trajectory from above"
        plan += "" if track.truth is None else " (orange; the true one is grey)"
    lines = [
        "frame | disparity | last source, warped",
        f"error | mask: {meaning} | {plan}",
        f"{name}: error {error:.1f} grey levels, disparity spread {spread:.2f}",
    ]
    shown = [_enlarged(panel) for panel in panels]
    shown.append(_plan(track, shown[0].shape[1]))
    if refined:
        corrected = np.unpackbits(refined.corrected, count=disparity.size).reshape(disparity.shape)
        shown += map(
            _enlarged, (coloured(refined.levels, 0, 255), np.dstack([255 * corrected] * 3))
        )
        shown.append(_plan(refined.track, shown[0].shape[1]))
        lines.insert(2, "refined disparity | corrected pixels (white) | refined trajectory")
    fields = {"photometric_error": error, "disparity_spread": spread}
    return Sample(captioned([_rows_of_three(shown)], lines), {"frame": name, **fields})


def draw_pair(name: str, batch: Arrays, outputs: Arrays) -> Sample:
    (ours,), (copied,) = pair_errors(batch, outputs)
    disparities = outputs["disparities"][0, 0, ..., 0]
    low, high = np.nan_to_num(disparities).min(), np.nan_to_num(disparities).max()
    panels = [
        *batch["frames"][0],
        255 * outputs["rendered"][0, 0],
        *(coloured(disparities[layer], low, high) for layer in (0, -1)),
        255 * outputs["colours"][0, 0, -1],
    ]
    lines = [
        "input | other view | other view, rendered",
        "front layer's disparity | back layer's | back layer's colour",
        f"{name}: error {ours:.1f} grey levels, and {copied:.1f} for a copy",
    ]
    picture = captioned([_rows_of_three([_enlarged(panel) for panel in panels])], lines)
    return Sample(picture, {"frame": name, "error": float(ours), "copy_error": float(copied)})


def _enlarged(panel: Array) -> Array:
    return enlarged(np.nan_to_num(panel).clip(0, 255).astype(np.uint8))


def _rows_of_three(panels: Sequence[Array]) -> Array:
    return np.vstack([np.hstack(panels[start : start + 3]) for start in range(0, len(panels), 3)])


def _plan(track: Track | None, width: int) -> Array:
    """In the first camera's frame, with its viewing direction up."""
    image = Image.new("RGB", (width, PANEL_HEIGHT), "white")
    if track is not None:
        paths = {"darkorange": track.poses}
        truth = track.truth
        if truth is not None:
            truth = np.linalg.solve(truth[0], truth)
            paths = {"grey": truth, "darkorange": aligned(track.poses, truth)}
        plans = np.array([poses[:, [0, 2], 3] * [1, -1] for poses in paths.values()])
        low, high = plans.min(axis=(0, 1)), plans.max(axis=(0, 1))
        zoom = 0.85 * (np.array(image.size) / np.maximum(high - low, 1e-9)).min()
        for colour, plan in zip(paths, plans, strict=True):
            points = (plan - (low + high) / 2) * zoom + np.array(image.size) / 2
            ImageDraw.Draw(image).line(points.ravel().tolist(), colour, 3)
    return np.asarray(image)
