"""Describing a task from the first batches of a run. `train` and `watch` both feed this."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import keras
import numpy as np

from normscope.data.strings import holds_strings
from normscope.interface import Array, Arrays
from normscope.measuring import task_statistics
from normscope.measuring.best_constant import BestConstant
from normscope.measuring.excerpts import spread_out
from normscope.measuring.labelled import Head, Labelled, small_sample
from normscope.measuring.loss_behaviour import Formula, formula_of, ignores_pairing, prefers_errors
from normscope.measuring.taps import is_custom
from normscope.runs import tags
from normscope.runs.task import Input, Layer, Optimizer, TaskDescription, Term

FEATURES = 1024  # Of each example of an input.
_TARGET_FEATURES = 64
_KEPT_BATCHES, _KEPT_EXAMPLES = 64, 64


@dataclass
class _Seen:
    """Of one term."""

    term: Term
    constant: BestConstant
    formula: Formula | None = None  # That of a loss whose name does not tell its kind.
    is_tried: bool = False
    targets: list[Array] = field(default_factory=list)  # Each of these is [examples, n].
    features: list[Array] = field(default_factory=list)  # The same, with labels one-hot.
    inputs: list[Arrays] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)  # [examples]
    validation: list[Labelled] = field(default_factory=list)

    def learn_kind(self, formula: Formula | None) -> None:
        self.formula = formula
        if formula:
            self.term.kind, self.term.from_logits = formula.kind, formula.from_logits

    def counted(self, batch: Labelled) -> Labelled:
        return self.formula.counted(batch) if self.formula else batch

    def try_loss(self, batch: Labelled) -> None:
        """Once, on the first batch whose examples have different targets."""
        if not self.is_tried and len(batch.targets) >= 4:
            sample = small_sample([batch])
            self.is_tried = bool(np.nan_to_num(np.ptp(sample.targets.astype(float), axis=0)).any())
            if self.is_tried:
                self.term.ignores_pairing = ignores_pairing(sample)
                self.term.prefers_errors = self.term.kind == "other" and prefers_errors(sample)


class TaskProbe:
    """Keeps a bounded part of the batches that it is shown."""

    def __init__(self) -> None:
        self.is_stale = False  # Whether `describe` would now say something new.
        self._output_layers: set[str] = set()
        self._weighing_layers: set[str] = set()
        self._inputs: dict[str, list[Array]] = defaultdict(list)
        self._validation: dict[str, list[Array]] = defaultdict(list)
        self._shapes: dict[str, list[int | None]] = {}  # By input.
        self._terms: dict[str, _Seen] = {}

    def add_roles(self, output_layers: set[str], weighing_layers: set[str]) -> None:
        """Of one pass. A step may take several, through different parts of the model."""
        self._output_layers |= output_layers
        self._weighing_layers |= weighing_layers

    def add_inputs(self, inputs: Arrays, shapes: Mapping[str, Sequence[int | None]]) -> None:
        """`shapes` are those of one example, of which `inputs` may hold only a part."""
        for name, values in _numbers_in(inputs).items():
            kept = self._inputs[name]
            if len(kept) < _KEPT_BATCHES:
                self._keep(kept, _excerpt(values[: _rows_after(kept)], FEATURES))
            self._shapes[name] = list(shapes[name])

    def add_head(self, name: str, head: Head, outputs: Array, batch: Labelled) -> None:
        """Before the first `add_targets` or `scores` of a term."""
        if name not in self._terms:
            term = Term(
                **vars(head),
                output_shape=list(batch.output_shape),
                target_shape=list(batch.targets.shape),
                outputs=task_statistics.values_of(outputs),
                targets=task_statistics.values_of(batch.targets),
            )
            self._terms[name] = _Seen(term, BestConstant(head, outputs))
            if head.kind == "other":
                self._terms[name].learn_kind(formula_of(small_sample([batch], 1), head.kind))

    def add_targets(self, name: str, batch: Labelled, inputs: Arrays) -> None:
        seen = self._terms[name]
        seen.constant.fit(batch)
        seen.try_loss(batch)
        if len(seen.features) >= _KEPT_BATCHES:
            return
        batch, size = seen.counted(batch), _rows_after(seen.features)
        if self._keep(seen.features, _target_features(seen.term, batch, size)):
            size, weights = len(seen.features[-1]), batch.element_weights()[:size]
            seen.targets.append(np.where(weights > 0, batch.targets[:size], np.nan))
            seen.weights.append(weights.reshape(size, -1).mean(axis=1))
            inputs = {key: v[:size] for key, v in _numbers_in(inputs).items() if len(v) >= size}
            seen.inputs.append({key: _excerpt(values, FEATURES) for key, values in inputs.items()})
            if sum(targets.size for targets in seen.targets) > 2**20 and len(seen.targets) > 1:
                seen.targets.pop()

    def set_validation(
        self, inputs: Sequence[Arrays], targets: Mapping[str, Sequence[Labelled]]
    ) -> None:
        """Some batches from all over the validation data, with the loss that validation has."""
        self._validation.clear()
        for batch in inputs:
            for name, values in _numbers_in(batch).items():
                self._keep(self._validation[name], _excerpt(values[:_KEPT_EXAMPLES], FEATURES))
        for name in targets.keys() & self._terms.keys():
            self._terms[name].validation = list(targets[name])

    def scores(self, name: str, batch: Labelled, loss: float) -> dict[str, float]:
        """The tags that set the model's `loss` on a batch beside that of the best constant."""
        best = self._terms[name].constant
        constant = best.loss_on(batch)
        if constant is None:
            return {}
        found = {tags.LOSSES_SAMPLED: loss, tags.LOSSES_CONSTANT: constant}
        if (floor := best.floor_on(batch)) is not None:
            found[tags.LOSSES_FLOOR] = floor
        return {f"{collection}/{name}": value for collection, value in found.items()}

    def describe(
        self, model: keras.Layer, layers: Mapping[str, keras.Layer], optimizers: Sequence[Optimizer]
    ) -> TaskDescription:
        self.is_stale = False
        layers = {"model": model, **layers}
        with np.errstate(all="ignore"):
            return TaskDescription(
                inputs={name: self._input(name) for name in self._inputs},
                terms={name: _completed(s) for name, s in self._terms.items() if s.targets},
                layers={
                    path: _describe_layer(layer, weighs_values=path in self._weighing_layers)
                    for path, layer in layers.items()
                },
                output_layers=_with_wrapped(self._output_layers, layers),
                optimizers=list(optimizers),
            )

    def _input(self, name: str) -> Input:
        training, shift = np.concatenate(self._inputs[name]), None
        validation = self._validation.get(name)
        if validation and validation[0].shape[1] == training.shape[1]:
            shift = task_statistics.shift(training, np.concatenate(validation))
        values = task_statistics.values_of(training)
        return Input(values=values, shape=self._shapes[name], shift=shift)

    def _keep(self, kept: list[Array], rows: Array) -> bool:
        is_wanted = len(kept) < _KEPT_BATCHES and rows.size > 0
        if not is_wanted or (kept and kept[0].shape[1] != rows.shape[1]):
            return False
        kept.append(rows)
        self.is_stale = True
        return True


def describe_optimizer(optimizer: keras.Optimizer, clipping: float | None = None) -> Optimizer:
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return Optimizer(
        kind=type(optimizer).__name__,
        weight_decay=optimizer.weight_decay or 0.0,
        clipping=clipping or optimizer.global_clipnorm or optimizer.clipnorm or optimizer.clipvalue,
    )


def _with_wrapped(paths: set[str], layers: Mapping[str, keras.Layer]) -> list[str]:
    """Over a sequence of unknown length, a wrapper runs its layer in a graph that is not seen."""
    wrappers = [f"{path}/" for path in paths if isinstance(layers.get(path), keras.layers.Wrapper)]
    unseen = tuple(w for w in wrappers if not any(path.startswith(w) for path in paths))
    return [path for path in layers if path in paths or path.startswith(unseen)]


def _describe_layer(layer: keras.Layer, *, weighs_values: bool) -> Layer:
    activation = getattr(layer, "activation", None)
    activation_name = getattr(activation, "__name__", type(activation).__name__)
    regularizers = [layer.activity_regularizer, *(weight.regularizer for weight in layer.weights)]
    is_dropout = isinstance(layer, keras.layers.Dropout | keras.layers.GaussianDropout)
    is_batch_norm = isinstance(layer, keras.layers.BatchNormalization)
    rate = layer.rate if is_dropout else getattr(layer, "dropout", None)
    return Layer(
        kind=type(layer).__name__,
        activation=activation_name if activation else None,
        is_custom=is_custom(layer),
        rate=rate if isinstance(rate, float) else None,
        momentum=layer.momentum if is_batch_norm else None,
        is_regularized=any(regularizer is not None for regularizer in regularizers),
        regularizers=_regularizers_of(layer),
        weighs_values=weighs_values,
    )


def _regularizers_of(layer: keras.Layer) -> dict[str, dict[str, float]]:
    """Keras' layers keep each under the name of its argument."""
    parts = ("kernel", "bias", "recurrent", "embeddings", "depthwise", "pointwise", "activity")
    found = {}
    for name in (f"{part}_regularizer" for part in (*parts, "gamma", "beta")):
        if (regularizer := getattr(layer, name, None)) is not None:
            factors = {norm: getattr(regularizer, norm, 0) for norm in ("l1", "l2")}
            found[name] = {n: f for n, f in factors.items() if isinstance(f, int | float) and f}
    return found


def _completed(seen: _Seen) -> Term:
    term, features = seen.term.model_copy(), np.concatenate(seen.features)
    alike = [targets for targets in seen.targets if targets.shape[1:] == seen.targets[0].shape[1:]]
    targets = np.concatenate(alike)
    term.targets = task_statistics.values_of(targets)
    term.commonest_share = task_statistics.commonest_share(term.kind, targets)
    term.drift = task_statistics.drift(seen.features)
    if seen.validation:
        _add_validation(term, seen, features)
    inputs = _joined(seen.inputs)
    if inputs:
        sample = np.hstack(list(inputs.values())), features, np.concatenate(seen.weights)
        term.linear_skill = task_statistics.linear_skill(*sample)
        term.neighbour_skill = task_statistics.neighbour_skill(*sample)
        first = seen.targets[0].reshape(len(seen.targets[0]), -1)
        if first.shape[1] == 1 and len(alike) == len(seen.features):
            term.leak = task_statistics.feature_leak(inputs, np.nan_to_num(targets.ravel()))
        elif term.kind == "sparse":
            term.leak = task_statistics.token_leak(seen.inputs[0], np.nan_to_num(first))
    return term


def _add_validation(term: Term, seen: _Seen, features: Array) -> None:
    batches = list(map(seen.counted, seen.validation))
    theirs = [_target_features(term, batch, _KEPT_EXAMPLES) for batch in batches]
    if all(rows.shape[1] == features.shape[1] for rows in theirs):
        shift = task_statistics.shift(features, np.concatenate(theirs))
        term.validation_offset = shift.offset if shift else None
    sizes = [len(batch.targets) for batch in batches]
    constants = [seen.constant.loss_on(batch) for batch in batches]
    if None not in constants:
        floors = [seen.constant.floor_on(batch) or 0.0 for batch in batches]
        term.validation_constant = float(np.average(np.array(constants), weights=sizes))
        term.validation_floor = float(np.average(floors, weights=sizes))


def _joined(batches: list[Arrays]) -> Mapping[str, Array]:
    """The inputs that every batch has, in one width."""
    return {
        key: np.concatenate([batch[key] for batch in batches])
        for key, first in batches[0].items()
        if all(key in batch and batch[key].shape[1] == first.shape[1] for batch in batches)
    }


def _numbers_in(inputs: Arrays) -> Arrays:
    return {name: values for name, values in inputs.items() if not holds_strings(values)}


def _excerpt(values: Array, width: int) -> Array:
    """[examples, at most `width`], with 0 for what is not finite."""
    rows = values.reshape(len(values), int(np.prod(values.shape[1:])))
    if rows.shape[1] > width:
        rows = rows[:, (spread_out(width) * rows.shape[1]).astype(int)]
    return np.nan_to_num(rows.astype(float), posinf=0, neginf=0)


def _target_features(term: Term, batch: Labelled, rows: int) -> Array:
    """Labels become each example's mix of classes. Many classes share a few columns."""
    counts = batch.element_weights()[:rows] > 0
    if term.kind != "sparse":
        return _excerpt(np.where(counts, batch.targets[:rows], 0), _TARGET_FEATURES)
    columns = np.arange(min(term.output_shape[-1], _TARGET_FEATURES))
    labels, counts = (_excerpt(values, FEATURES) for values in (batch.targets[:rows], counts))
    found = (np.floor(labels)[..., None] % _TARGET_FEATURES == columns) & (counts[..., None] > 0)
    return np.asarray(found.sum(axis=1) / np.maximum(counts.sum(axis=1, keepdims=True), 1))


def _rows_after(kept: Sequence[Array]) -> int:
    """A short run of large batches should show enough examples too."""
    return _KEPT_EXAMPLES * (4 if len(kept) < 4 else 1)
