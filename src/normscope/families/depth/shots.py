"""What `predict` knows of each image, and refining the predictions for those of a clip."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from rich import progress
from rich.console import Console

from normscope.families.depth.clips import Clip
from normscope.families.depth.datasets.cameras import Camera, Framing
from normscope.families.depth.fusion import Clouds
from normscope.families.depth.refinement.clip import ClipRefiner, Snippet
from normscope.families.depth.refinement.snippet import Refined
from normscope.families.depth.videos import DepthVideo
from normscope.families.depth.windows import Window
from normscope.serving.inputs import Photo
from normscope.serving.predictor import Example, Prediction

log = logging.getLogger(__name__)

_T = TypeVar("_T")


class Shot(NamedTuple):
    photo: Photo
    framing: Framing
    camera: Camera  # At the model's size.
    window: Window | None = None  # None without neighbours.
    video: DepthVideo | None = None
    clip: Clip | None = None
    clouds: Clouds | None = None  # Shared by the shots of one request.


def refined_predictions(
    examples: Sequence[Example], predictions: Iterable[Prediction]
) -> Iterator[Prediction]:
    """In the order given. Only frames that come before their time have to wait in memory."""
    log.info("Refining %d frames by their neighbours. --no-refine skips that.", len(examples))
    order, console = _time_order([example.context for example in examples]), Console(stderr=True)
    in_time = progress.track(
        _placed(predictions, np.argsort(order).tolist()),
        "Refining",
        len(examples),
        console=console,
        disable=not console.is_terminal,
    )
    yield from _placed(_refined(in_time), order)


def _time_order(shots: Sequence[Shot]) -> list[int]:
    order: list[int] = []
    for _, group in groupby(range(len(shots)), lambda index: id(shots[index].clip)):
        indices = list(group)
        clip = shots[indices[0]].clip
        numbers = {frame.path: frame.number for frame in clip.frames} if clip else {}
        sources = (shots[index].photo.source for index in indices)
        own = (numbers.get(source, 0) if isinstance(source, Path) else 0 for source in sources)
        order += [index for _, index in sorted(zip(own, indices, strict=True))]
    return order


def _placed(items: Iterable[_T], places: Sequence[int]) -> Iterator[_T]:
    """Each item at its place, as soon as those before it are in."""
    waiting, done = {}, 0
    for item, place in zip(items, places, strict=True):
        waiting[place] = item
        while done in waiting:
            yield waiting.pop(done)
            done += 1


def _refined(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    refiner, waiting = ClipRefiner(), deque[Prediction]()
    for prediction in predictions:
        waiting.append(prediction)
        for found in refiner.add(_snippet(prediction)):
            yield _with_refinement(waiting.popleft(), found)
    for found in refiner.finish():
        yield _with_refinement(waiting.popleft(), found)


def _snippet(prediction: Prediction) -> Snippet:
    shot, values = prediction.example.context, prediction.values
    frames = prediction.example.load()["frames"] if shot.window else np.empty(0)
    arrays = frames, shot.camera.matrix, 1 / values["depth"], values["motions"].astype(float)
    return Snippet(shot.clip, shot.window, *arrays)


def _with_refinement(prediction: Prediction, found: Refined) -> Prediction:
    refined = {"depth": 1 / found.disparity, "motions": found.motions.astype(np.float32)}
    own = {f"net_{name}": prediction.values[name] for name in refined}
    values = prediction.values | own | refined | {"corrected": found.corrected}
    return replace(prediction, values=values)
