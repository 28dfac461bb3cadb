"""Telling whether a model is the one that a watched run has trained, and at which step it stands.

A watched run keeps no weights. It keeps their fingerprint at the end of each epoch.
"""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from pydantic import BaseModel, ValidationError

from normscope.diagnosis.curves import Curves
from normscope.errors import UserError
from normscope.interface import Array
from normscope.measuring.naming import named_weights
from normscope.runs import tags
from normscope.runs.directory import RunDirectory
from normscope.runs.progress import Progress
from normscope.runs.task import stored_task
from normscope.watching.renaming import Renaming

POINTS_FILE = "resume_points.jsonl"
_HASHED_VALUES = 4099  # Of one variable. A prime, so that they do not all lie in a few columns.
_SAME_NORMS = 1e-5  # Relative. Another device adds up in another order.


class ResumePoint(BaseModel):
    progress: Progress
    examples: int = 0
    epochs: int | None = None  # The `initial_epoch` that goes on from here.
    optimizer_step: int = 0
    fingerprint: str | None = None

    @property
    def step(self) -> int:
        return self.progress.step


@dataclass(frozen=True)
class Arrival:
    """A model as it comes to a `fit` or a loop."""

    model: keras.Layer
    optimizer_step: int
    initial_epoch: int | None


def fingerprint(model: keras.Layer) -> str:
    """Of the weights' values, whatever their names and order."""
    checksums = []
    for weight in model.weights:
        values, size = weight.value, int(np.prod(weight.shape))
        if size > _HASHED_VALUES:  # Only these leave the device.
            places = np.arange(_HASHED_VALUES) * size // _HASHED_VALUES
            values = tf.gather(tf.reshape(values, [-1]), places)
        if weight.dtype != "string":
            checksums.append(zlib.crc32(values.numpy().tobytes()))
    return f"{zlib.crc32(np.sort(checksums).tobytes()):08x}{sum(checksums):x}"


def stored_points(folder: Path) -> list[ResumePoint]:
    points = []
    with suppress(OSError):
        for line in (folder / POINTS_FILE).read_bytes().splitlines():
            with suppress(ValidationError):  # A kill may tear a line.
                points.append(ResumePoint.model_validate_json(line))
    return points


def resume_point(run: RunDirectory, arrival: Arrival) -> ResumePoint:
    """Raises an error, which says why, unless the model is at a step of this run."""
    if run.is_being_written():
        raise UserError("another watcher is writing to it")
    points = stored_points(run.path)
    point = _by_fingerprint(points, fingerprint(arrival.model), arrival)
    return point or _by_norms(run, points, arrival)


def run_that_ends_here(
    folders: Sequence[Path], arrival: Arrival
) -> tuple[RunDirectory, ResumePoint] | None:
    """The first that had exactly these weights, and did not go on from them to a proper end."""
    weights = fingerprint(arrival.model)
    for run in map(RunDirectory, folders):
        point = _by_fingerprint(stored_points(run.path), weights, arrival)
        with suppress(UserError):
            if point is None or run.is_being_written():
                continue
            if is_cut_short(run) or point.step == run.state()["step"]:
                return run, point
    return None


def is_cut_short(run: RunDirectory) -> bool:
    return run.status() in ("killed", "interrupted", "failed")


def _by_fingerprint(
    points: list[ResumePoint], weights: str, arrival: Arrival
) -> ResumePoint | None:
    same = [point for point in points if point.fingerprint == weights]
    if not same:
        return None
    # The weights may have been set back to an earlier epoch's, or the optimizer may be a new one.
    later = [point for point in points[points.index(same[0]) :] if point.fingerprint]
    choices = (
        [point for point in same if point.optimizer_step == arrival.optimizer_step],
        [point for point in later if point.optimizer_step == arrival.optimizer_step],
        [point for point in same if point.epochs == arrival.initial_epoch],
        same,
    )
    return next(filter(None, choices))[-1]


def _by_norms(run: RunDirectory, points: list[ResumePoint], arrival: Arrival) -> ResumePoint:
    """For a step that has no fingerprint, such as one in the middle of an epoch."""
    count, curves = arrival.optimizer_step, Curves(run.metrics_path)
    points = _of_last_optimizer(points)
    known = [point for point in points if point.fingerprint]
    if known and (not count or count in (point.optimizer_step for point in known)):
        raise UserError("the model's weights are none that the run had")
    offsets = [p.step - p.optimizer_step for p in points if p.optimizer_step <= count]
    step = count + (offsets[-1] if offsets else 0)
    steps, distances, moves = _distances(run, curves, arrival.model)
    same = steps[distances < _SAME_NORMS].tolist()
    if same and step not in same:
        step = same[-1]
    end = max(run.state()["step"], *curves.steps[-1:], 0)
    # A kill loses the steps since the last row, and an exception the step that it came in.
    is_killed = run.status() == "killed"
    unlogged = 2 * run.config()["trainer"]["log_every"] if is_killed else int(is_cut_short(run))
    if not count and not same:
        raise UserError("the model's weights are none that the run had")
    if step > end + unlogged:
        raise UserError(f"the optimizer is at step {step}, and the run ends at step {end}")
    if not same:
        row = int(np.abs(steps - step).argmin())
        if steps[row] == step or distances[row] > _reach(curves, steps, moves, row, step):
            raise UserError(f"the model's weights are not those that the run had at step {step}")
    rows, examples = curves[tags.EXAMPLES_SEEN]
    seen = np.interp(step, [0, *rows], [0, *examples]) if len(rows) else 0
    if len(rows) and step > rows[-1]:
        seen *= step / rows[-1]
    return ResumePoint(progress=Progress(step), examples=round(seen), optimizer_step=count)


def _of_last_optimizer(points: list[ResumePoint]) -> list[ResumePoint]:
    """`compile` may bring an optimizer that counts from 0 again."""
    pairs = enumerate(pairwise(points), start=1)
    starts = [index for index, (a, b) in pairs if b.optimizer_step < a.optimizer_step]
    return points[max(starts, default=0) :]


def _distances(run: RunDirectory, curves: Curves, model: keras.Layer) -> tuple[Array, Array, Array]:
    """The steps whose rows have the variables' norms, and how far these are from the model's.

    The third array says how far they are from those of the row before.
    """
    renamed, names = Renaming(model, stored_task(run)), run.layer_order().get("variables", [])
    weights = {renamed(name): w for name, w in named_weights(model, numbering=True).items()}
    missing = [name for name in names if name not in weights]
    if missing:
        raise UserError(f"the model has no variable {missing[0]}")
    names = [name for name in names if f"{tags.WEIGHTS}/{name}" in curves]
    steps, logged = curves.table([f"{tags.WEIGHTS}/{name}" for name in names])
    if not len(steps):
        raise UserError("the run has logged no weights by which its model could be recognised")
    own = np.array([np.linalg.norm(weights[name].numpy().astype(float)) for name in names])
    size = np.linalg.norm(own)
    distances = np.linalg.norm(logged - own, axis=1) / size
    moves = np.linalg.norm(np.diff(logged, axis=0), axis=1) / size
    return steps, np.nan_to_num(distances, nan=np.inf), moves


def _reach(curves: Curves, steps: Array, moves: Array, row: int, step: int) -> float:
    """How far the norms can have got from a row by `step`, going by the rows around it."""
    if len(steps) == 1:  # The norms cannot have changed by more than the weights did.
        updates = [curves[f"{tags.UPDATES}/{name}"].first for name in curves.names(tags.UPDATES)]
        return float(2 * abs(step - steps[row]) * max(updates, default=0))
    near = slice(max(row - 2, 0), row + 1)
    gaps = np.abs(step - steps[row]) / np.diff(steps)[near]
    reaches = 3 * moves[near] * np.maximum(gaps, 1)
    return float(reaches.max())
