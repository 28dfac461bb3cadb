"""The kinds of target. A target's `kind` is its key in the batch, which losses ask for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from normscope.data.images import resized_rgb
from normscope.families.taskonomy import colours, maps
from normscope.families.taskonomy.geometry import Cameras, Scale, room_layouts
from normscope.families.taskonomy.inputs import JIGSAW_PERMUTATIONS, jigsaw_labels
from normscope.families.taskonomy.maps import Size
from normscope.families.taskonomy.views import Encoding, Views
from normscope.interface import Array, Arrays

_READING_VERSION = 3  # Part of the cache keys: raise it when a reader changes its result.
_SEGMENT_PIXELS, _EMBEDDING_DIM = 300, 64
_COLOUR_SHRINKAGE = 4
_HOME_PLACES = (
    *(3, 23, 25, 26, 28, 37, 43, 45, 51, 52, 56, 61, 63, 88, 89, 93, 95, 100, 102, 106, 121, 124),
    *(126, 129, 131, 133, 135, 156, 165, 176, 177, 179, 182, 203, 208, 215, 217, 228, 240, 241),
    *(244, 246, 248, 253, 255, 264, 269, 280, 281, 282, 285, 298, 303, 311, 317, 318, 328, 332),
    *(343, 346, 352, 358, 363),
)

MapReader = Callable[[Path, Size, Encoding], Array]


class TargetRequest(NamedTuple):
    rows: Array  # [batch, views]
    seeds: Array
    images: Callable[[], Array]  # The first view of each example, unaltered.


class Answers(NamedTuple):
    shape: tuple[int, ...]  # Of one example's prediction.
    load: Callable[[TargetRequest], Arrays]


@dataclass(frozen=True)
class Target:
    kind: str
    open: Callable[[Views, Size], Answers]
    scale: Scale | None = None  # The original's, for a target that is standardised.
    mirrors: bool = False  # Whether a mirrored image simply has the mirrored target.


def geometric(compute: Callable[[Cameras], Array], size: int, scale: Scale | None) -> Target:
    def open_(views: Views, image_size: Size) -> Answers:
        cameras = views.cameras(with_bounds=compute is room_layouts)
        return Answers((size,), lambda asked: {"vector": compute(cameras(asked.rows))})

    return Target("vector", open_, scale)


def depth(domain: str) -> Target:
    def open_(views: Views, size: Size) -> Answers:
        take = _taker(views, domain, maps.depth, size)

        def load(asked: TargetRequest) -> Arrays:
            return dict(zip(("map", "mask"), np.split(take(asked), 2, axis=-1), strict=True))

        return Answers((*size, 1), load)

    return Target("map", open_, Scale((0.0,), (1.0,)), mirrors=True)


def dense(domain: str, read: MapReader, channels: int = 1, *, masked: bool = True) -> Target:
    """With `masked`, pixels without a valid depth do not count."""

    def open_(views: Views, size: Size) -> Answers:
        take, shape = _taker(views, domain, read, size), (*size, channels)
        if not masked:
            return Answers(shape, lambda asked: _unmasked(take(asked)))
        if not views.depth_marks_valid_pixels:
            return Answers(shape, lambda asked: _where_unit(take(asked)))
        depths = _taker(views, "depth_zbuffer", maps.depth, size)
        return Answers(shape, lambda asked: {"map": take(asked), "mask": depths(asked)[..., 1:]})

    return Target("map", open_, mirrors=read is not maps.normals)


def segments(domain: str) -> Target:
    """[pixels, 3]: the row, column and segment of distinct random pixels."""

    def open_(views: Views, size: Size) -> Answers:
        take = _taker(views, domain, maps.segment_ids, size)
        area = size[0] * size[1]

        def load(asked: TargetRequest) -> Arrays:
            picked = []
            for ids, seed in zip(take(asked), asked.seeds, strict=True):
                flat = np.random.default_rng(seed).choice(area, min(_SEGMENT_PIXELS, area), False)
                picked.append(np.stack([*np.divmod(flat, size[1]), ids.flat[flat]], axis=-1))
            return {"segments": np.array(picked, np.int32)}

        return Answers((*size, _EMBEDDING_DIM), load)

    return Target("segments", open_)


def probabilities(domain: str, read: Callable[[Path], Array], classes: int) -> Target:
    """A view without a file gets the uniform distribution and weight 0."""

    def read_or_zeros(path: Path) -> Array:
        return (read(path) if path.is_file() else np.zeros(classes)).astype(np.float32)

    def open_(views: Views, size: Size) -> Answers:
        rows = views.rows(domain, read_or_zeros, read.__name__, _READING_VERSION)

        def load(asked: TargetRequest) -> Arrays:
            stored = rows.take(asked.rows[:, 0])
            known = stored.any(axis=-1, keepdims=True)
            return {
                "distribution": np.where(known, stored, 1 / classes),
                "mask": np.where(known, 1.0, 0.0),
            }

        return Answers((classes,), load)

    return Target("distribution", open_, mirrors=True)


def read_objects(path: Path) -> Array:
    logits = _numbers(path, 1000)
    return np.exp(logits - np.logaddexp.reduce(logits))


def read_places(path: Path) -> Array:
    kept = _numbers(path, 365)[list(_HOME_PLACES)]
    if kept.min() < 0:
        raise ValueError("has negative numbers, but should hold probabilities")
    return kept / max(kept.sum(), 1e-30)


def _semantic(views: Views, size: Size) -> Answers:
    take = _taker(views, "segment_semantic", maps.class_ids, size)
    weights = np.array([*views.encoding.class_weights, 0], np.float32)  # The last is for -1.

    def load(asked: TargetRequest) -> Arrays:
        classes = take(asked)
        return {"label_map": np.maximum(classes, 0).astype(np.int32), "mask": weights[classes]}

    return Answers((*size, len(weights) - 1), load)


def _image(views: Views, size: Size) -> Answers:
    return Answers((*size, 3), lambda asked: _unmasked(asked.images() / np.float32(127.5) - 1))


def _colours(views: Views, size: Size) -> Answers:
    """Lab's a and b, at a quarter of the image's size."""
    height, width = (-(-side // _COLOUR_SHRINKAGE) for side in size)

    def load(asked: TargetRequest) -> Arrays:
        small = [resized_rgb(Image.fromarray(image), (height, width)) for image in asked.images()]
        return {"colours": colours.to_lab(np.array(small))[..., 1:]}

    return Answers((height, width, len(colours.BINS)), load)


def _class(views: Views, size: Size) -> Answers:
    labels = np.asarray(views.labels, np.int32)
    return Answers((len(views.class_names),), lambda asked: {"label": labels[asked.rows[:, 0]]})


def _same_point(views: Views, size: Size) -> Answers:
    _, points = views.points()
    return Answers((2,), lambda asked: {"label": np.equal(*points[asked.rows.T]).astype(np.int32)})


def _permutation(views: Views, size: Size) -> Answers:
    return Answers((JIGSAW_PERMUTATIONS,), lambda asked: {"label": jigsaw_labels(asked.seeds)})


SEMANTIC = Target("label_map", _semantic, mirrors=True)
IMAGE = Target("map", _image, mirrors=True)
COLOURS = Target("colours", _colours, mirrors=True)
CLASS = Target("label", _class, mirrors=True)
SAME_POINT = Target("label", _same_point)
PERMUTATION = Target("label", _permutation)


def _taker(
    views: Views, domain: str, read: MapReader, size: Size
) -> Callable[[TargetRequest], Array]:
    recipe = (read.__name__, size, vars(views.encoding), _READING_VERSION)
    rows = views.rows(domain, lambda path: read(path, size, views.encoding), *recipe)
    return lambda asked: rows.take(asked.rows[:, 0])


def _unmasked(values: Array) -> Arrays:
    return {"map": values, "mask": np.ones_like(values[..., :1])}


def _where_unit(normals: Array) -> Arrays:
    """Black and mid-grey, which stand for a missing normal, are far from unit length."""
    lengths = np.linalg.norm(normals, axis=-1, keepdims=True)
    return {"map": normals, "mask": (np.abs(lengths - 1) < 0.25).astype(np.float32)}


def _numbers(path: Path, count: int) -> Array:
    try:
        values = np.load(path, allow_pickle=False).astype(np.float64).ravel()
    except (EOFError, ValueError):
        raise ValueError("is not a whole NumPy array of numbers") from None
    if len(values) != count or not np.isfinite(values).all():
        raise ValueError(f"has {np.isfinite(values).sum()} finite numbers, but should have {count}")
    return values
