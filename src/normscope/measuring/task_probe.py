"""Describing a task from the first batches of a run. `train` and `watch` both feed this."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import keras
import numpy as np

from normscope.data.strings import holds_strings
from normscope.interface import Array, Arrays, LossKind
from normscope.measuring import task_statistics
from normscope.measuring.best_constant import BestConstant, Labelled, element_weights
from normscope.measuring.excerpts import spread_out
from normscope.measuring.taps import is_custom
from normscope.runs import tags
from normscope.runs.task import Input, Layer, Optimizer, TaskDescription, Term

FEATURES = 1024  # Of each example of an input.
_TARGET_FEATURES = 64
_KEPT_BATCHES, _KEPT_EXAMPLES = 64, 64


@dataclass(frozen=True)
class Head:
    """An output of the model and the loss that is put on it."""

    loss: str
    kind: LossKind
    from_logits: bool
    layer: str
    functions: tuple[str, ...]


@dataclass
class _Seen:
    """Of one term."""

    term: Term
    constant: BestConstant
    targets: list[Array] = field(default_factory=list)  # Each of these is [examples, n].
    features: list[Array] = field(default_factory=list)  # The same, with labels one-hot.
    inputs: list[Arrays] = field(default_factory=list)
    validation: list[Array] = field(default_factory=list)


class TaskProbe:
    """Keeps a bounded part of the batches that it is shown."""

    def __init__(self) -> None:
        self.is_stale = False  # Whether `describe` would now say something new.
        self._output_layers: set[str] = set()
        self._weighing_layers: set[str] = set()
        self._inputs: dict[str, list[Array]] = defaultdict(list)
        self._validation: dict[str, list[Array]] = defaultdict(list)
        self._terms: dict[str, _Seen] = {}

    def add_roles(self, output_layers: set[str], weighing_layers: set[str]) -> None:
        """Of one pass. A step may take several, through different parts of the model."""
        self._output_layers |= output_layers
        self._weighing_layers |= weighing_layers

    def add_inputs(self, inputs: Arrays, *, validation: bool = False) -> None:
        for name, values in _numbers_in(inputs).items():
            kept = (self._validation if validation else self._inputs)[name]
            self._keep(kept, _excerpt(values, FEATURES))

    def add_head(self, name: str, head: Head, outputs: Array, batch: Labelled) -> None:
        """Before the first `add_targets` or `scores` of a term."""
        if name not in self._terms:
            term = Term(
                **vars(head),
                output_shape=list(batch.output_shape),
                target_shape=list(batch.targets.shape),
                outputs=task_statistics.values_of(outputs),
                targets=task_statistics.values_of(batch.targets),
                ignores_pairing=_ignores_pairing(batch),
                prefers_errors=_prefers_errors(head, batch),
            )
            self._terms[name] = _Seen(term, BestConstant(head.kind))

    def add_targets(self, name: str, batch: Labelled, inputs: Arrays) -> None:
        seen = self._terms[name]
        seen.constant.fit(batch)
        if self._keep(seen.features, _target_features(seen.term, batch.targets)):
            counted = np.where(element_weights(batch) > 0, batch.targets, np.nan)
            seen.targets.append(counted[:_KEPT_EXAMPLES])
            size = len(seen.features[-1])
            excerpts = {key: _excerpt(v, FEATURES) for key, v in _numbers_in(inputs).items()}
            seen.inputs.append({k: v[:size] for k, v in excerpts.items() if len(v) >= size})
            if sum(targets.size for targets in seen.targets) > 2**20 and len(seen.targets) > 1:
                seen.targets.pop()

    def add_validation_targets(self, name: str, targets: Array) -> None:
        if name in self._terms:
            seen = self._terms[name]
            self._keep(seen.validation, _target_features(seen.term, targets))

    def scores(self, name: str, batch: Labelled, loss: float) -> dict[str, float]:
        """The tags that set the model's `loss` on a batch beside that of the best constant."""
        constant = self._terms[name].constant.loss_on(batch)
        if constant is None:
            return {}
        return {f"{tags.LOSSES_SAMPLED}/{name}": loss, f"{tags.LOSSES_CONSTANT}/{name}": constant}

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
        return Input(values=task_statistics.values_of(training), shift=shift)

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
        weighs_values=weighs_values,
    )


def _completed(seen: _Seen) -> Term:
    term, features = seen.term.model_copy(), np.concatenate(seen.features)
    alike = [targets for targets in seen.targets if targets.shape[1:] == seen.targets[0].shape[1:]]
    term.targets = task_statistics.values_of(np.concatenate(alike))
    term.drift = task_statistics.drift(seen.features)
    if seen.validation and seen.validation[0].shape[1] == features.shape[1]:
        shift = task_statistics.shift(features, np.concatenate(seen.validation))
        term.validation_offset = shift.offset if shift else None
    inputs = _joined(seen.inputs)
    if inputs:
        term.linear_skill = task_statistics.linear_skill(np.hstack(list(inputs.values())), features)
        first = seen.targets[0].reshape(len(seen.targets[0]), -1)
        if first.shape[1] == 1 and len(alike) == len(seen.features):
            term.leak = task_statistics.feature_leak(
                inputs, np.nan_to_num(np.concatenate(alike).ravel())
            )
        elif term.kind == "sparse":
            term.leak = task_statistics.token_leak(seen.inputs[0], np.nan_to_num(first))
    return term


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
    rows = values[:_KEPT_EXAMPLES]
    rows = rows.reshape(len(rows), int(np.prod(rows.shape[1:])))
    if rows.shape[1] > width:
        rows = rows[:, (spread_out(width) * rows.shape[1]).astype(int)]
    return np.nan_to_num(rows.astype(float), posinf=0, neginf=0)


def _target_features(term: Term, targets: Array) -> Array:
    """Labels become each example's mix of classes. Many classes share a few columns."""
    if term.kind != "sparse":
        return _excerpt(targets, _TARGET_FEATURES)
    columns = np.arange(min(term.output_shape[-1], _TARGET_FEATURES))
    labels = np.floor(_excerpt(targets, FEATURES))
    return np.asarray((labels[..., None] % _TARGET_FEATURES == columns).mean(axis=1))


def _ignores_pairing(batch: Labelled) -> bool:
    """Shapes (n,) and (n, 1) broadcast to (n, n), where every output meets every target."""
    if len(batch.targets) < 4 or not np.ptp(batch.targets, axis=0).any():
        return False
    random = np.random.default_rng(0)
    shares = random.uniform(0.05, 0.95, batch.output_shape)
    # Below all targets, an absolute error ignores the pairing too.
    amounts = batch.targets.min() + shares * np.ptp(batch.targets.astype(float))

    def is_ignored(outputs: Array) -> bool:
        losses = [batch.loss_of(random.permutation(outputs)) for _ in range(4)]
        return bool(np.ptp(losses) < 1e-5 * abs(batch.loss_of(outputs[::-1] / 2) - losses[0]))

    tried = [amounts] if shares.size == batch.targets.size else [shares, amounts]
    return all(is_ignored(outputs.astype("f4")) for outputs in tried)


def _prefers_errors(head: Head, batch: Labelled) -> bool:
    """Asked of a loss of the user's only, and only where outputs are meant to equal targets."""
    targets = batch.targets
    if head.kind != "other" or targets.size != np.prod(batch.output_shape) or len(targets) < 4:
        return False
    right = targets.reshape(batch.output_shape).astype("f4")
    right = 0.98 * right + 0.02 * right.mean()  # A probability of 0 may have no loss.
    swapped = [batch.loss_of(np.roll(right, shift, axis=0)) for shift in (1, 2, 3)]
    return bool(batch.loss_of(right) > max(swapped) + 0.01 * abs(max(swapped)))
