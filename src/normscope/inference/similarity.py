"""`normscope.similarity`: runs two models on the same examples, for `review.similarity`."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from normscope.config.checks import check_inputs
from normscope.config.schema import CollectionsConfig, Which
from normscope.config.trust import allowing_changed_code, trusting
from normscope.errors import UserError, some_of
from normscope.inference.evaluation import opened
from normscope.inference.shared_examples import RunData, shared_examples, spread_choice
from normscope.inference.stored import Weights, config_for_use, origin, run_and_checkpoint
from normscope.inference.trained import PathLike, TrainedModel
from normscope.interface import Arrays, Tensors
from normscope.layers.serialized import brief_reason
from normscope.measuring.measurer import MeasuredModel, Measurer
from normscope.measuring.taps import Taps
from normscope.patterns import matches
from normscope.review.similarity import (
    ESTIMATORS,
    FEWEST_EXAMPLES,
    USUAL_EXAMPLES,
    Estimator,
    Similarity,
    alignments,
)
from normscope.runtime.devices import Devices, as_tensor
from normscope.runtime.network import Network
from normscope.runtime.restoring import apart

log = logging.getLogger(__name__)

Compared: TypeAlias = PathLike | TrainedModel | keras.Layer


class _Side(NamedTuple):
    label: str
    model: MeasuredModel
    call: Callable[[Any], object]
    examples: Sequence[Callable[[], Any]]  # Each loads a batch of one.


@dataclass
class _PlainModel:
    taps: Taps
    marks_norms: bool = False
    takes_batch: bool = False


def similarity(
    first: Compared,
    second: Compared,
    inputs: Any = None,
    *,
    second_inputs: Any = None,
    split: str = "validation",
    examples: int = USUAL_EXAMPLES,
    estimator: Estimator = "unbiased",
    layers: str | Sequence[str] = (),
    every_layer: bool = False,
    weights: Weights = None,
    trust: bool = False,
    allow_changed_code: bool = False,
) -> Similarity:
    """Linear CKA between each layer of `first` and each of `second`.

    Both are runs, as `RUN`, `RUN@STEP` or from `normscope.load`, or both are Keras models.
    """
    if estimator not in ESTIMATORS:
        raise UserError(f"estimator is {estimator!r}, but should be 'unbiased' or 'plain'.")
    if examples < FEWEST_EXAMPLES:
        raise UserError(f"examples is {examples}, but should be {FEWEST_EXAMPLES} or more.")
    are_models = [isinstance(side, keras.Layer) for side in (first, second)]
    if are_models != [inputs is not None] * 2 or (inputs is None and second_inputs is not None):
        raise UserError(
            "Give two Keras models and their inputs, or two runs and no inputs. A run reads its "
            "own data, and encodes it as in training."
        )
    patterns, notes = [layers] if isinstance(layers, str) else layers, list[str]()
    with ExitStack() as stack, trusting(trust), allowing_changed_code(allow_changed_code):
        if inputs is None:
            sides, notes = _of_runs(first, second, split, examples, weights)
        else:
            both = (inputs, inputs if second_inputs is None else second_inputs)
            sides = _of_models((first, second), both, examples, stack)
        count = len(sides[0].examples)
        passes = [_passes(side, patterns, every_layer) for side in sides]
        rows, columns, values, remarks = alignments(passes[0], passes[1], count, estimator)
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in (*rows, *columns)):
            raise UserError(f"No layer of either side matches {pattern!r}.")
    if np.isnan(values).any():
        log.warning("Some layers have no CKA. The notes of the result say which, and why.")
    labels, own_split = (sides[0].label, sides[1].label), split if inputs is None else None
    return Similarity(*labels, rows, columns, values, estimator, count, own_split, notes + remarks)


def _of_runs(
    first: Compared, second: Compared, split: str, most: int, weights: Weights
) -> tuple[list[_Side], list[str]]:
    runs = [_open_run(given, split, weights) for given in (first, second)]
    pairs = shared_examples(runs[0][2], runs[1][2], split, most)
    sides = [
        _Side(
            label,
            network,
            partial(network, training=False),
            [partial(place.load, own.data) for place in places],
        )
        for (label, network, own), places in zip(runs, zip(*pairs, strict=True), strict=True)
    ]
    trained = sum(place.split != split for _, place in pairs)
    note = f"The runs are split differently, and the second was trained on {trained:,} of these."
    return sides, [note] if trained else []


def _open_run(given: Compared, split: str, weights: Weights) -> tuple[str, Network, RunData]:
    which: Which
    if isinstance(given, TrainedModel):
        run, which = given.run, given.step
        weights = weights or origin(given.config, given.step)["weights"]
    else:
        run, which = run_and_checkpoint(given)
    config = config_for_use(run, weights=weights)
    check_inputs(config, with_model_files=False)
    devices = Devices(config.hardware, owns_process=False)
    network, _, data, _ = apart(
        config.hardware.precision, partial(opened, run, config, split, which, devices)
    )
    source = origin(config, network.trained_steps)
    kind = f", {source['weights']} weights" if config.optimizer.ema_decay else ""
    name = f"{run.path.parent.name}/{run.path.name}"
    return f"{name} at step {source['step']}{kind}", network, RunData(config, data)


def _of_models(
    models: Sequence[keras.Layer], inputs: Sequence[Any], most: int, stack: ExitStack
) -> list[_Side]:
    inputs = [keras.tree.map_structure(np.asarray, own) for own in inputs]
    shapes = [array.shape for array in keras.tree.flatten(inputs)]
    sizes = {shape[0] if shape else 0 for shape in shapes}
    if len(sizes) != 1 or min(sizes) < FEWEST_EXAMPLES:
        raise UserError(
            f"The inputs have the shapes {some_of(map(str, shapes))}, but should be arrays with "
            f"the same {FEWEST_EXAMPLES} or more examples on their first axis. A list or a dict "
            "stands for a model's several inputs."
        )

    def example(own: Any, row: int) -> Any:
        return keras.tree.map_structure(lambda array: array[row : row + 1], own)

    rows, sides = spread_choice(min(sizes), most), []
    for model, own in zip(models, inputs, strict=True):
        _require_usable(model, example(own, rows[0]))
        tapped = _PlainModel(stack.enter_context(closing(Taps(model))))
        loaders = [partial(example, own, row) for row in rows]
        sides.append(_Side(model.name, tapped, partial(model, training=False), loaders))
    return sides


def _require_usable(model: keras.Layer, example: Any) -> None:
    if not model.built:
        raise UserError(f"The model {model.name} is not built, so it has no weights to compare.")
    try:
        model(keras.tree.map_structure(as_tensor, example), training=False)
    except Exception as error:  # The user's code may raise anything.
        shapes = some_of(f"{part.dtype} {part.shape}" for part in keras.tree.flatten(example))
        raise UserError(
            f"The model {model.name} cannot take one example of its inputs, which is {shapes}: "
            f"{brief_reason(error)}"
        ) from error


def _passes(
    side: _Side, patterns: Sequence[str], every_layer: bool
) -> Callable[[], Iterator[Arrays]]:
    """One example at a time, so that all of a tensor belongs to it, whatever its axes are."""
    config = CollectionsConfig(
        names=[], histograms=[], every=1, include=[], exclude=[], every_layer=every_layer
    )
    names: list[str] = []  # In the order of the pass, once that has been traced.

    @tf.function
    def activations(batch: Any) -> Tensors:
        with Measurer(config, side.model).activations() as found:
            side.call(batch)
        offered, chosen = found(), {}
        for name, entry in offered.items():
            if not patterns or matches(name, patterns):
                values, mask = tf.cast(entry.tensor, tf.float32), entry.mask
                chosen[name] = values if mask is None else tf.where(mask[..., None], values, 0.0)
        names[:] = offered
        return chosen

    def one_pass() -> Iterator[Arrays]:
        for load in side.examples:
            values = activations(keras.tree.map_structure(as_tensor, load()))
            if not values:
                raise UserError(
                    f"{side.label} has no layer that matches {some_of(patterns) or '*'}. It has: "
                    f"{some_of(names, 60) or 'none'}."
                )
            yield {name: values[name].numpy() for name in names if name in values}

    return one_pass
