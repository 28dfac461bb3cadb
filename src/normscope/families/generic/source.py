"""Examples in memory, as splits of batches."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.strings import holds_strings
from normscope.errors import UserError, some_of
from normscope.families.generic.entries import as_described, by_output, entry
from normscope.families.generic.expectations import (
    Expectation,
    expected_target,
    leave_to_the_last_layer,
    scale_up,
)
from normscope.families.generic.rows import Examples, digest_of, without_copies
from normscope.families.generic.samples import samples_of
from normscope.families.generic.scales import (
    NO_SCALING,
    Scaling,
    is_prepared,
    means_of,
    prepared,
    require_fitting,
    scale_of,
)
from normscope.families.generic.scoring import TargetScorer, shown
from normscope.families.generic.targets import Target, are_flags, are_whole
from normscope.interface import Array, Arrays, DataSource, Sample, Scorer, Split

log = logging.getLogger(__name__)


class ArrayData(DataSource):
    """The targets are encoded as late as possible, since a model or a stored run may say how.

    `peeked` are examples in no split, such as a training stream's first. They too tell the task.
    """

    def __init__(
        self,
        examples: Mapping[str, Examples],
        task: str | None,
        peeked: Examples | None = None,
        *,
        keeps_copies: bool = True,
        scaling: Scaling = NO_SCALING,
    ) -> None:
        self._task, self._keeps_copies, self._scaling = task, keeps_copies, scaling
        self.held_out: set[int] = set()  # The keys of inputs that a stream must pass over.
        self._exported: dict[str, Any] = {}  # By output, the target that a saved model had.
        self.numbers_from_zero = False  # Whether a number that does not occur is a class too.
        self._is_task_open = task is None  # Whether another data.task would work with the model.
        self._use(examples, peeked)
        self.target_names = list(self._seen[0].targets)
        self.fingerprint = digest_of([a for part in examples.values() for a in part.arrays()])

    def _use(self, examples: Mapping[str, Examples], peeked: Examples | None) -> None:
        self._examples, self._peeked = examples, peeked
        self._seen = [*filter(None, [peeked]), *examples.values()]
        self._train = examples.get("train", self._seen[0])
        self.input_names = list(self._seen[0].inputs)
        self._encoded: dict[str, Arrays] = {}  # By split.
        self.splits = {
            name: _InMemory(len(part.rows), partial(self._split, name))
            for name, part in examples.items()
        }

    def _take_only(self, inputs: Sequence[str]) -> None:
        """Examples that differ only in the other inputs, such as an id, then become copies."""
        if {*inputs} == {*self.input_names}:
            return
        parts = {**({"train": self._peeked} if self._peeked else {}), **self._examples}
        parts = {name: part.with_inputs(inputs) for name, part in parts.items()}
        peeked = parts["train"] if self._peeked else None
        if not self._keeps_copies:
            parts, self.held_out = without_copies(parts)
        self._use({name: parts[name] for name in self._examples if name in parts}, peeked)

    @cached_property
    def targets(self) -> dict[str, Target]:
        """By output. Until a model is consulted or a run adopted, the targets alone decide."""
        targets = {name: self._target([name] if name else [], None) for name in self.target_names}
        self._require_scaled(targets)
        return targets

    @cached_property
    def _input_notes(self) -> dict[str, dict[str, Any]]:
        """By input: the model's `label` and `dtype`, whether its floats are pixels, and `scales`.

        Until a model is consulted, any integers but bytes may be ids.
        """
        notes: dict[str, dict[str, Any]] = {name: {} for name in self.input_names}
        return self._with_scales(notes, lambda name: self._train.inputs[name].dtype.kind == "i")

    # What a model is asked with, and what follows from its answer.

    def follow_export(self, assets: Mapping[str, Any]) -> None:
        """For a saved model that a run with these `assets` has exported. Others have none."""
        self._exported = by_output(assets["target"]) if "target" in assets else {}

    def first_inputs(self) -> Arrays:
        """The entries of a batch of two examples, as they were given."""
        return {entry("input", name): own[[0, 0]] for name, own in self._seen[0].inputs.items()}

    def input_sizes(self) -> dict[str, Any]:
        """The part of `sizes` that does not depend on the targets."""
        return {}

    def likely_width(self, sources: Sequence[str]) -> int:
        """Of a prediction, going by the targets alone. In doubt, they are classes."""
        with suppress(UserError):
            return self._target(sources, None).shape[-1]
        with suppress(UserError):
            values, origin = self._all_given(sources)
            return self._numbered(Target.of(values, "classification", origin)).shape[-1]
        return 2

    def take(
        self,
        inputs: Sequence[str],
        declared: Mapping[str, tuple[str, str]],
        reads_as_given: Callable[[str], bool],
    ) -> None:
        """For a model that takes these `inputs`, of which it `declared` a name and a dtype."""
        untaken = [name for name in self.input_names if name not in inputs]
        names = (self._seen[0].label("inputs", name) for name in untaken)
        accounting.leave_out("arrays", "that the model does not take", names)
        self._take_only(inputs)
        by_input = {}
        for name, values in self._seen[0].inputs.items():
            label, dtype = declared.get(name, (name, None))
            notes: dict[str, Any] = {}
            if name.replace("/", "").isdecimal() and label != name:
                notes["label"] = label
            if values.dtype == np.int32 and dtype in ("float32", "int64"):
                notes["dtype"] = dtype
            if values.dtype.kind == "f" and values.ndim == 4 and values.shape[-1] in (1, 3):
                notes["holds_pixels"] = bool(values.min() >= 0 and 16 < values.max() <= 255)
            by_input[name] = notes
        self._input_notes = self._with_scales(by_input, reads_as_given)
        self._encoded.clear()

    def _with_scales(
        self, by_input: dict[str, dict[str, Any]], reads_as_given: Callable[[str], bool]
    ) -> dict[str, dict[str, Any]]:
        for name, notes in by_input.items():
            values = self._train.inputs[name]
            dtype = notes.get("dtype", values.dtype.name)
            if self._scaling.fills_gaps and dtype == "float32":
                notes |= {"dtype": dtype, "fill": means_of(values)}
            if self._scaling.inputs and values.dtype.kind in "iuf":
                may_be_a_mask = len(by_input) > 1 and are_flags(values)
                if not (may_be_a_mask or reads_as_given(name)):
                    mean, std = scale_of(values)
                    notes |= {"dtype": dtype, "mean": mean, "std": std}
        if self._scaling.inputs and not any("mean" in notes for notes in by_input.values()):
            raise UserError(
                "data.scale_inputs is true, but the model needs every input as it is: as texts, "
                "ids or masks, or for a Normalization of its own. Leave that setting out."
            )
        return by_input

    def suit(self, outputs: Mapping[str, Expectation]) -> None:
        """For a model with these `outputs`, which are those that have a target."""
        self.targets = {name: self._target(e.sources, e) for name, e in outputs.items()}
        for name, target in self.targets.items():
            if self._exported.get(name, {}).get("classes"):
                self.targets[name] = self._with_classes_of(Target(**self._exported[name]), target)
        self._require_scaled(self.targets)
        self._is_task_open &= all(
            e.follows_the_data and not (e.says_the_task or e.function) for e in outputs.values()
        )
        self._encoded.clear()

    def _require_scaled(self, targets: Mapping[str, Target]) -> None:
        if not self._scaling.targets or any(target.mean for target in targets.values()):
            return
        reason = "no output has amounts as its targets. Leave that setting out"
        if any(target.task == "regression" for target in targets.values()):
            reason = (
                "amounts cannot be scaled behind a bounded activation such as a sigmoid, under a "
                "cross-entropy, or in the model's own compute_loss. Change that, or leave the "
                "setting out"
            )
        raise UserError(f"data.scale_targets is true, but {reason}.")

    def _with_classes_of(self, exported: Target, target: Target) -> Target:
        """If the targets are among them, since the saved weights go with their places."""
        if target.task != "classification" or target.is_one_hot:
            return target
        known = replace(
            target,
            shape=[*target.shape[:-1], len(exported.classes)],
            classes=exported.classes,
            is_renumbered=exported.is_renumbered,
            keeps_given=target.keeps_given and target.classes == exported.classes,
        )
        with suppress(UserError):
            known.encoded(*self._all_given(target.sources))
            return known
        return target

    def pass_targets_on(self) -> None:
        """For a model whose `compute_loss` alone knows which output goes with which target."""
        self.targets = {
            name or "target": Target(
                "other", list(values.shape[1:]), sources=[name], keeps_given=True
            )
            for name, values in self._seen[0].targets.items()
        }
        self._require_scaled(self.targets)
        self._encoded.clear()

    def _target(self, sources: Sequence[str], expected: Expectation | None) -> Target:
        values, origin = self._all_given(sources)
        if expected:
            target = expected_target(values, self._task, origin, expected)
            target = self._numbered(target) if expected.follows_the_data else target
        else:
            target = self._numbered(Target.of(values, self._task, origin))
            target.sources = [*sources]
        if target.task == "regression":
            self._scale(target, sources, expected)
        return target

    def _scale(self, target: Target, sources: Sequence[str], expected: Expectation | None) -> None:
        amounts = self._given(self._train, sources)[0]
        saved = [own for own in self._exported.values() if own.get("sources", []) == [*sources]]
        if expected and any(own.get("mean") for own in saved):
            scale_up(target, amounts, expected)
            leave_to_the_last_layer(target, is_asked_for=self._scaling.targets)
        elif self._scaling.targets and expected:
            scale_up(target, amounts, expected)
        elif self._scaling.targets:
            target.standardize_by(amounts)

    def _numbered(self, target: Target) -> Target:
        return target.numbered_from_zero() if self.numbers_from_zero else target

    def _all_given(self, sources: Sequence[str]) -> tuple[Array, str]:
        parts, origins = zip(*(self._given(part, sources) for part in self._seen), strict=True)
        return np.concatenate([part.reshape(-1, *parts[0].shape[1:]) for part in parts]), origins[0]

    # The data source.

    def scorer(self, split: str) -> Scorer:
        examples = self._examples[split]
        return TargetScorer(
            self.targets,
            examples.rows,
            partial(self.identifiers, examples),
            lambda target: self._given(examples, target.sources)[0],
            examples.groups,
        )

    def identifiers(self, examples: Examples) -> Mapping[str, Array]:
        """Further columns of examples.csv, by name. Each has a text for each of the `examples`."""
        return {}

    def sizes(self) -> dict[str, Any]:
        sizes = {"target": as_described({name: t.sizes() for name, t in self.targets.items()})}
        sizes |= self.input_sizes()
        target = self.targets.get("")
        if "train" not in self.splits or not target or target.task != "classification":
            return sizes
        labels = self._split("train")["label"].ravel()
        counts = np.bincount(labels[labels != target.ignored], minlength=target.shape[-1])
        return sizes | {"class_counts": counts.tolist()}

    def assets(self) -> dict[str, Any]:
        targets = as_described({name: asdict(target) for name, target in self.targets.items()})
        inputs = {name: self._input_notes.get(name, {}) for name in self.input_names}
        return {"target": targets} | ({} if inputs == {"": {}} else {"inputs": inputs})

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if "target" not in assets:
            raise UserError("The run was trained on another kind of data than arrays or a table.")
        self.targets = {name: Target(**t) for name, t in by_output(assets["target"]).items()}
        self._is_task_open = False
        self._input_notes = dict(assets.get("inputs", {"": {}}))
        inputs = list(self._input_notes)
        sources = [source for target in self.targets.values() for source in target.sources]
        for role, wanted in (("inputs", inputs), ("targets", sources)):
            given = getattr(self._seen[0], role)
            if missing := [name for name in wanted if name not in given]:
                found = some_of(self._seen[0].label(role, name) for name in given)
                raise UserError(
                    f"The run was trained on the {role} {some_of(missing) or 'without a name'}, "
                    f"but the data has {found or 'none'}."
                )
        self._take_only(inputs)
        for name, notes in self._input_notes.items():
            for part in self._seen:
                require_fitting(part.inputs[name], notes, self._scaling, part.label("inputs", name))
        self._encoded.clear()

    def add_to_account(self) -> None:
        for split in self.splits:  # So that whatever is wrong with the targets is said now.
            self._split(split)
        self._say_what_is_scaled()
        for name, target in self.targets.items():
            of_it = f" of {name}" if name else ""
            if target.task != "other":
                task = f"{target.task}, with predictions of shape {target.shape}"
                log.info("Task%s: %s.%s", of_it, task, self._remarks_on(target))

    def _say_what_is_scaled(self) -> None:
        label, notes = self._train.label, self._input_notes
        if scaled := [label("inputs", name) for name in notes if "mean" in notes[name]]:
            kept = [label("inputs", name) for name in notes if "mean" not in notes[name]]
            but = f", and {some_of(kept)} as given" if kept else ""
            accounting.say(f"The model gets {some_of(scaled)} standardised{but}.")
        for name in (name for name in notes if "fill" in notes[name]):
            if gaps := sum((~np.isfinite(part.inputs[name])).sum() for part in self._seen):
                accounting.say(
                    f"{gaps:,} NaN or infinite values of {name or 'the input'} get their feature's "
                    "training mean."
                )
        outputs = [name or "the output" for name, target in self.targets.items() if target.mean]
        if self._scaling.targets and outputs:
            accounting.say(f"The training targets set the scale of {some_of(outputs)}.")

    def _remarks_on(self, target: Target) -> str:
        text = f" The classes are {some_of(target.classes, 10)}." if target.is_renumbered else ""
        if not self._is_task_open or len(self.targets) > 1:
            return text
        values = self._all_given(target.sources)[0]
        if holds_strings(values) or values[0].size > 1 or not are_whole(values):
            return text
        if target.task == "regression":
            return " data.task=classification takes the whole numbers for classes."
        return f"{text} data.task=regression takes the numbers for amounts."

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        batch, rows = self.splits[split].load(indices, None), self._examples[split].rows[indices]
        return samples_of(self.targets, rows.tolist(), batch, outputs)

    def example_names(self, split: str, indices: Array) -> list[str]:
        examples = self._examples[split]
        origin = examples.label("inputs", self.input_names[0])
        return [f"row {row} of {origin}" for row in examples.rows[indices].tolist()]

    def example_answers(self, batch: Arrays, outputs: Arrays) -> list[dict[str, str]]:
        return [fields for fields, _ in shown(self.targets, batch, outputs)]

    def batch_of(self, examples: Examples) -> Arrays:
        batch = self._inputs(examples)
        for name, target in self.targets.items():
            encoded = target.entries(*self._given(examples, target.sources))
            batch |= {entry(kind, name): values for kind, values in encoded.items()}
            source = (target.sources or self.target_names)[0]
            if source in examples.weights:
                batch[entry("sample_weight", name)] = examples.weights[source]
        return batch | ({"sample_weight": examples.weights[""]} if "" in examples.weights else {})

    def _split(self, name: str) -> Arrays:
        if name not in self._encoded:
            self._encoded[name] = self.batch_of(self._examples[name])
        return self._encoded[name]

    def _inputs(self, examples: Examples) -> Arrays:
        inputs = {}
        for name in self.input_names:
            values, notes = examples.inputs[name], self._input_notes.get(name, {})
            if "dtype" in notes and not is_prepared(notes):
                values = values.astype(notes["dtype"])
            inputs[entry("input", name)] = prepared(values, notes)
        return inputs

    def _given(self, examples: Examples, sources: Sequence[str]) -> tuple[Array, str]:
        """The targets of one output, and their name in a message."""
        names = sources or self.target_names
        if len(names) != 1:
            found = some_of(names) or "none"
            raise UserError(f"The run has one target, but the data's targets are: {found}.")
        return examples.targets[names[0]], examples.label("targets", names[0])


class _InMemory(Split):
    def __init__(self, length: int, arrays: Callable[[], Arrays]) -> None:
        self._length, self._arrays = length, arrays

    def __len__(self) -> int:
        return self._length

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        return {key: array[indices] for key, array in self._arrays().items()}
