"""The metrics that a model was compiled with, and those of `loss.metrics`: Keras computes them."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from normscope.errors import UserError, suggest
from normscope.families.generic.entries import (
    entry,
    metric_name,
    nested,
    shares_weights,
    weights_for,
)
from normscope.families.generic.loss_settings import OutputSettings, key_of
from normscope.families.generic.model import KerasModel
from normscope.families.generic.output_loss import OutputLoss, keras_output, keras_target
from normscope.interface import Array, Arrays, Scorer, Tensor, Tensors

_OF_THE_TASK = (
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "exact_match",
    "brier",
    "mse",
    "mae",
    "r2",
)
_OF_ROWS = ("categorical_", "binary_", "kl_")  # Losses that take no class numbers.
_FOR_CLASSES = "accuracy|confusion|f_score|iou"  # The modules of Keras' metrics for classes.


class KerasMetrics(Scorer):
    """Keras calls a metric of one of several outputs `NAME_metric`, and a run `NAME/metric`."""

    def __init__(
        self,
        model: KerasModel | None,
        targets: Mapping[str, Any],
        settings: Mapping[str, OutputSettings],
        losses: Mapping[str, OutputLoss],
    ) -> None:
        self._model = model if model and model.compiled.has_metrics else None
        self._targets, self._settings, self._losses = targets, settings, losses
        self._added: dict[tuple[str, str], keras.Metric] = {}  # By output and name.
        self._returned: Mapping[str, Any] = {}  # By Keras, for all batches so far.
        self._totals: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()

    def begin(self) -> Self:
        """Forgets all that was seen, also by the trackers that the model updates itself."""
        if self._model:
            self._model.user_model.reset_metrics()
        for metric in self._added.values():
            metric.reset_state()
        self._totals.clear()
        self._counts.clear()
        return self

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        if self._model or any(own.metrics for own in self._settings.values()):
            self.add(*tf.nest.map_structure(tf.convert_to_tensor, (batch, outputs)))

    def add(self, batch: Tensors, outputs: Tensors) -> None:
        batch, outputs = self._in_own_units(batch), self._in_own_units(outputs)
        weights = {name: weights_for(name, batch) for name in self._targets}
        if self._model:
            self._add_to_compiled(self._model, batch, outputs, weights)
        for name, loss in self._losses.items():
            if self._model and name:  # Keras reports each output's loss without its weight.
                total, count = loss(batch, outputs, weights[name])
                self._totals.update({name: float(total)})
                self._counts.update({name: float(count)})
        for (name, _), metric in self._added.items():
            metric.update_state(*self._as_probabilities(name, metric, batch, outputs))

    def metrics(self) -> dict[str, float]:
        results = self._compiled_results() | {k: m.result() for k, m in self._added.items()}
        found = {f"{n}/loss": self._totals[n] / count for n, count in self._counts.items() if count}
        for (output, name), result in results.items():
            wanted = self._settings[output].metrics if output in self._settings else None
            if wanted is None or name in (*wanted, "loss"):
                found |= _as_numbers(metric_name(output, name), result)
        return found

    def names(self, output: str) -> list[str]:
        """Of the metrics in use."""
        compiled = [
            name for own, name in self._compiled_results() if own == output and name != "loss"
        ]
        wanted = self._settings[output].metrics
        return compiled if wanted is None else wanted

    def _in_own_units(self, entries: Tensors) -> Tensors:
        """Where the targets themselves are standardised, so are the outputs."""
        restored = dict(entries)
        for name, target in self._targets.items():
            if "scale" in target and "gradient_factors" not in target:
                mean, std = target["scale"]
                keys = entries.keys() & {entry(k, name) for k in ("vector", "prediction", "output")}
                restored |= {key: entries[key] * std + mean for key in keys}
        return restored

    def _add_to_compiled(
        self, model: KerasModel, batch: Tensors, outputs: Tensors, weights: Tensors
    ) -> None:
        found = {n: keras_output(outputs, n) for n in model.names if entry("output", n) in outputs}
        truths = {}
        for name, target in self._targets.items():
            takes_rows = (model.compiled.name_for(name) or "").startswith(_OF_ROWS)
            truths[name] = keras_target(
                batch, name, target["kind"], found.get(name), not takes_rows
            )
        given = model.as_outputs(truths) if truths else None
        if truths.keys() - found.keys():  # They go with no output, so Keras gets them as they came.
            given = nested({self._targets[name]["sources"][0]: y for name, y in truths.items()})
        self._returned = model.user_model.compute_metrics(
            model.inputs_in(batch),
            given,
            model.as_outputs(found),
            batch.get("sample_weight") if shares_weights(batch) else model.as_outputs(weights),
        )

    def _compiled_results(self) -> dict[tuple[str, str], Any]:
        if not self._model:
            return {}
        results, outputs = {}, sorted(filter(None, self._model.names), key=len, reverse=True)
        for key, result in self._returned.items():
            output = next((name for name in outputs if key.startswith(f"{name}_")), "")
            if key != "loss":
                results[output, key.removeprefix(f"{output}_" if output else "")] = result
        return results

    def add_named_metrics(self) -> None:
        """Those of the settings that are not compiled, which is known after the first batch."""
        compiled = self._compiled_results()
        self._added = {
            (output, name): _named_metric(name, key_of(output), self._targets.get(output, {}))
            for output, own in self._settings.items()
            for name in own.metrics or ()
            if (output, name) not in compiled and name not in _OF_THE_TASK
        }

    def _as_probabilities(
        self, name: str, metric: keras.Metric, batch: Tensors, outputs: Tensors
    ) -> tuple[Tensor, Tensor]:
        """The targets and predictions for an added metric. Of two classes, it gets the second."""
        kind, mask = self._targets[name]["kind"], outputs.get(entry("mask", name))
        truth, found = batch[entry(kind, name)], outputs[entry("prediction", name)]
        if mask is not None:
            truth, found = truth[mask > 0], found[mask > 0]
        if "ignored" in self._targets[name]:
            is_label = truth != self._targets[name]["ignored"]
            truth, found = truth[is_label], found[is_label]
        if kind == "labels":
            found = tf.sigmoid(found)
        elif kind == "label":
            found, words = tf.nn.softmax(found), type(metric).__name__.lower() + metric.name
            if found.shape[-1] == 2 and "categorical" not in words:
                truth, found = truth[..., None], found[..., 1:]
            elif "sparse" not in words:
                truth = tf.one_hot(truth, found.shape[-1])
        return truth, found


def _named_metric(name: str, key: str, target: Mapping[str, Any]) -> keras.Metric:
    if not target:
        raise UserError(f"{key}.metrics has {name}, but there are no targets to compare with.")
    known = {
        own.lower().replace("_", ""): value
        for own, value in vars(keras.metrics).items()
        if isinstance(value, type) and issubclass(value, keras.Metric)
    }
    try:
        metric = known[name.lower().replace("_", "")]()
    except (KeyError, TypeError):
        names = [kind.__name__ for kind in known.values()]
        raise UserError(
            f"{key}.metrics has {name}, which is neither compiled nor a Keras metric that needs no "
            f"arguments. {suggest(name, names)}"
        ) from None
    if target["kind"] == "vector" and re.search(_FOR_CLASSES, type(metric).__module__):
        raise UserError(
            f"{key}.metrics has {name}, which is for classes, but the task is regression."
        )
    return metric


def _as_numbers(tag: str, result: Any) -> dict[str, float]:
    """A metric may give a number for each class, or a dict."""
    if isinstance(result, Mapping):
        return {
            k: v
            for key, part in result.items()
            for k, v in _as_numbers(f"{tag}/{key}", part).items()
        }
    values = np.ravel(result).tolist()
    return {tag: values[0]} if len(values) == 1 else {f"{tag}/{n}": v for n, v in enumerate(values)}
