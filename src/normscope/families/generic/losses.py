"""`loss=keras`: what the model was compiled with, any of Keras' losses, or the task's usual one."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.errors import UserError, some_of
from normscope.families.generic.compiled import Compiled, arguments_of
from normscope.families.generic.entries import by_output, nested, shares_weights, weights_for
from normscope.families.generic.keras_metrics import KerasMetrics
from normscope.families.generic.loss_settings import OutputSettings, key_of, require_outputs
from normscope.families.generic.model import KerasModel
from normscope.families.generic.output_loss import OutputLoss, keras_target
from normscope.interface import Loss, LossTerm, Scorer, Tensor, Tensors
from normscope.internals.keras import computed_loss, unshare_metrics
from normscope.measuring.context import context, has_context


class KerasLoss(Loss):
    """It has a term for each output. `model` is whatever the config's `model` has built."""

    def __init__(
        self,
        *,
        name: str | None,
        arguments: Mapping[str, Any],
        class_weights: Any,
        target: Mapping[str, Any],
        class_counts: Sequence[int] = (),
        model: Any = None,
        weight: float | None = None,
        metrics: Sequence[str] | None = None,
        outputs: Mapping[str, Any] | None = None,
    ) -> None:
        keys = {
            "name": name,
            "arguments": arguments,
            "weight": weight,
            "metrics": metrics,
            "outputs": outputs,
        }
        uses_masks = getattr(model, "uses_masks", model is not None)
        self._targets = by_output(target)
        self._model = model if isinstance(model, KerasModel) else None
        compiled = self._model.compiled if self._model else Compiled()
        require_outputs(keys, self._targets)
        self._settings = {name: OutputSettings.of(keys, name) for name in self._targets or [""]}
        kept = [name for name, own in self._settings.items() if own.keeps(compiled, name)]
        self._made_by = compiled.made_by if kept else None
        self._parts: dict[str, OutputLoss] = {}
        if self._made_by:
            self._require_no_parts(kept)
        else:
            self._parts = {
                name: OutputLoss(
                    name,
                    self._targets[name],
                    own,
                    compiled,
                    uses_masks=uses_masks,
                    has_one_unit=self._has_one_unit(name),
                )
                for name, own in self._settings.items()
                if name in self._targets and (name in kept or own.name or not compiled.losses)
            }
        self._class_weights = _class_weights(class_weights, self._targets, class_counts)
        self.compares_examples = any(part.compares_examples for part in self._parts.values())
        self.supervision = [
            part.supervision()._replace(
                terms=partial(self._terms, [name], training=True),
                validation_terms=partial(self._terms, [name], training=False),
                weights=partial(self._weights, name=name, by_class=True),
            )
            for name, part in self._parts.items()
        ]
        if self._model and compiled.is_compiled:
            unshare_metrics(self._model.user_model)
        if self._model and self._made_by == "compute_loss":
            self.includes_penalties, self._model.after_call = True, self._add_own_loss
        self._metrics = KerasMetrics(self._model, self._targets, self._settings, self._parts)
        if self._model and (compiled.is_compiled or metrics or outputs):
            self._try_once(self._model)
        else:
            self._metrics.add_named_metrics()

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        return self._terms(list(self._parts), batch, outputs, training)

    def scorer(self) -> Scorer:
        return self._metrics.begin()

    def settled(self) -> dict[str, Any]:
        used = {}
        for name, own in self._settings.items():
            used[name] = own.model_dump() | {"metrics": self._metrics.names(name)}
            if part := self._parts.get(name):
                used[name] |= {"name": part.name, "weight": part.weight}
                if part.is_compiled:
                    used[name]["arguments"] = arguments_of(part.loss)
                elif own.name:  # As it was typed, which tells it from the compiled loss.
                    used[name]["name"] = own.name
            elif self._made_by:
                used[name]["name"] = self._made_by
        return used.get("") or {"outputs": used}

    def _has_one_unit(self, name: str) -> bool:
        end = self._model.first_pass.ends.get(name) if self._model else None
        return end is not None and list(end.tensor.shape[1:])[-1:] in ([], [1])

    def _terms(
        self, names: Sequence[str], batch: Tensors, outputs: Tensors, training: bool
    ) -> dict[str, LossTerm]:
        terms = {}
        for name in names:
            part = self._parts[name]
            # Keras leaves class weights out of an evaluation.
            weights = self._weights(batch, name, by_class=training or not part.is_compiled)
            total, count = part(batch, outputs, weights)
            terms[name or part.name] = LossTerm(part.weight * total, count)
        return terms

    def _weights(self, batch: Tensors, name: str, *, by_class: bool) -> Tensor | None:
        weights = weights_for(name, batch)
        if self._class_weights is None or not by_class:
            return weights
        labels = tf.clip_by_value(batch["label"], 0, len(self._class_weights) - 1)  # If ignored.
        of_classes = tf.gather(self._class_weights, labels)
        if weights is None:
            return of_classes
        return tf.transpose(tf.transpose(of_classes) * tf.transpose(weights))

    def _add_own_loss(self, batch: Tensors, inputs: Any, outputs: Any, training: bool) -> None:
        """Within the model's pass, since `compute_loss` may read what `call` has left behind."""
        context().add_term("compute_loss", self._own_loss(batch, inputs, outputs, training))

    def _own_loss(self, batch: Tensors, inputs: Any, outputs: Any, training: bool) -> Tensor:
        assert self._model is not None
        found, truths, weights = self._model.by_name(outputs), {}, {}
        for name, target in self._targets.items():
            source = target.get("sources", [""])[0]
            truths[source] = keras_target(batch, name, target["kind"], found.get(name), True)
            weights[source] = self._weights(batch, name, by_class=training)
        shared = next(iter(weights.values()), batch.get("sample_weight"))
        given = (
            inputs,
            nested(truths),
            outputs,
            shared if shares_weights(batch) else nested(weights),
        )
        added = context().added_losses if has_context() else []
        return computed_loss(self._model.user_model, *given, training=training, added=added)

    def _require_no_parts(self, kept: Sequence[str]) -> None:
        for name, own in self._settings.items():
            if name not in kept or own.arguments or own.weight is not None:
                raise UserError(
                    f"{key_of(name)} changes a part of the loss, but the model makes the whole of "
                    f"it, by {self._made_by}. loss.name replaces that for every output."
                )

    def _try_once(self, model: KerasModel) -> None:
        """Shows a misfit before training, and lets Keras make its variables outside any graph."""
        first = model.first_pass
        try:
            if self._made_by == "compute_loss":
                self._own_loss(first.batch, first.inputs, first.outputs, False)
            self(first.batch, first.entries, True)
            self._metrics.begin().add(first.batch, first.entries)
            self._metrics.add_named_metrics()
            self._metrics.begin().add(first.batch, first.entries)
        except (ValueError, TypeError, KeyError, tf.errors.InvalidArgumentError) as error:
            shapes = some_of(f"{key} {list(value.shape[1:])}" for key, value in first.batch.items())
            raise UserError(
                f"The loss or a metric of {model.label} fails on a batch of {shapes}: {error}"
            ) from error


def _class_weights(given: Any, targets: Mapping[str, Any], counts: Sequence[int]) -> Tensor:
    """`balanced` gives every class the same weight in all, and an example 1 on average."""
    if given is None:
        return None
    if "" not in targets or targets[""]["kind"] != "label":
        raise UserError(
            "loss.class_weights is for a classifier with one output, which this is not. Give the "
            "data sample weights instead."
        )
    classes = targets[""]["shape"][-1]
    if given == "balanced" and counts:
        shares = np.array(counts) * np.count_nonzero(counts) / sum(counts)
        return np.divide(1, shares, out=np.ones(classes), where=shares > 0).astype(np.float32)
    weights = given
    names = targets[""].get("classes") or list(map(str, range(classes)))
    if isinstance(given, dict) and set(map(str, given)) <= set(names):
        by_name = {str(name): weight for name, weight in given.items()}
        weights = [by_name.get(name, 1) for name in names]
    are_numbers = isinstance(weights, list) and all(type(w) in (int, float) for w in weights)
    if not are_numbers or len(weights) != classes or min(weights) < 0:
        raise UserError(
            f"loss.class_weights is {given}, but should be a list of {classes} weights, or "
            "`balanced` for data whose classes can be counted."
        )
    return np.array(weights, np.float32)
