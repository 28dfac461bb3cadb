"""diagnosis.json: what went wrong in a run, where and when."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, Self

from normscope.files import write_json
from normscope.runs import migrate
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import Example

NON_FINITE = "non_finite"
LEAVE_OUT = "trainer.leave_out"

Cause = Literal[
    "final_activation",
    "loss_function",
    "input_scale",
    "target_scale",
    "labels",
    "data_order",
    "preprocessing_mismatch",
    "leakage",
    "learning_rate_high",
    "learning_rate_low",
    "initialization",
    "hidden_activation",
    "disconnected",
    "regularization",
    "normalization_statistics",
    "attention_scale",
    "loss_balance",
    "numerics",
    "bad_example",
    "unknown",
]
_CAUSE_IN_WORDS: dict[Cause, str] = {
    "final_activation": "the last activation does not suit the targets or the loss",
    "loss_function": "the loss function is wrong for this task",
    "input_scale": "the inputs are badly scaled",
    "target_scale": "the targets are badly scaled",
    "labels": "the labels are wrong",
    "data_order": "the data is not shuffled",
    "preprocessing_mismatch": "validation data or a vocabulary does not match the training data",
    "leakage": "the answer leaks into the input",
    "learning_rate_high": "the learning rate is too high",
    "learning_rate_low": "the learning rate is too low",
    "initialization": "the weights start badly",
    "hidden_activation": "the hidden activations hold learning back",
    "disconnected": "part of the model is not being trained",
    "regularization": "the amount of regularization is wrong",
    "normalization_statistics": "batch norm's moving statistics are off",
    "attention_scale": "the attention logits are too large",
    "loss_balance": "one part of the loss wins outright",
    "numerics": "an operation is used at the edge of its domain",
    "bad_example": "a batch holds a bad example",
    "unknown": "the evidence does not decide",
}
_MORE_EXACTLY = {  # By cause and kind.
    ("learning_rate_low", "negative_rate"): "the learning rate is negative",
    ("learning_rate_low", "unfinished"): "the run is too short for its learning rate",
    ("learning_rate_high", "noisy_steps"): "the batches are too small for the learning rate",
    ("bad_example", "dominant_examples"): "the data holds a few bad examples",
}


@dataclass(frozen=True)
class Remedy:
    sentence: str  # An instruction, with its full stop.
    overrides: list[str] = field(default_factory=list)  # Empty if no config key can do it.

    @property
    def in_words(self) -> str:
        """Without the names of examples, which are the user's data."""
        if not self.overrides:
            return self.sentence
        shown = [f"{LEAVE_OUT}=..." if o.startswith(LEAVE_OUT) else o for o in self.overrides]
        return f"{self.sentence.removesuffix('.')} ({shlex.join(shown)})."


@dataclass(frozen=True)
class Finding:
    kind: str  # What was seen.
    step: int  # The onset.
    where: str  # A layer, a variable, a batch key or a tag.
    evidence: str
    advice: str
    tag: str | None = None  # The logged curve that shows it.
    phase: str | None = None  # Of a non-finite value: input, forward, loss, backward or update.
    cause: Cause = "unknown"  # What is most likely wrong.
    primary: bool = False  # True for the one finding of a run to act on.
    remedies: list[Remedy] = field(default_factory=list)  # The best comes first.
    # Those to blame. They are the user's data, so `message` leaves them out.
    examples: list[Example] = field(default_factory=list)
    whole_run: bool = False  # Whether it has no onset. `step` is then the run's first.

    def with_remedies(self, remedies: Sequence[Remedy]) -> Self:
        """The advice is written from them."""
        best, *others = [remedy.in_words for remedy in remedies]
        alternatives = [f"Or {words[0].lower()}{words[1:]}" for words in others]
        return replace(self, advice=" ".join([best, *alternatives]), remedies=list(remedies))

    @property
    def headline(self) -> str:
        what = "Non-finite value" if self.kind == NON_FINITE else self.kind.replace("_", " ")
        phase = f" ({self.phase})" if self.phase else ""
        onset = "" if self.whole_run else f" at step {self.step}"
        return f"{what.capitalize()}{onset}{phase} in {self.where}"

    @property
    def cause_in_words(self) -> str:
        in_general = _CAUSE_IN_WORDS.get(self.cause, self.cause)
        return _MORE_EXACTLY.get((self.cause, self.kind), in_general)

    @property
    def message(self) -> str:
        return f"{self.headline}. {self.evidence} {self.advice}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"message": self.message}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        values = migrate.finding(values)
        known = {f.name: values[f.name] for f in fields(cls) if f.name in values}
        known["remedies"] = [Remedy(**remedy) for remedy in values["remedies"]]
        known["examples"] = [Example(**example) for example in values["examples"]]
        return cls(**known)


class Verdict(NamedTuple):
    primary: Finding
    effects: list[Finding]  # These share its cause.
    others: list[Finding]  # Mistakes that mending it would leave in place.

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> Self:
        """The primary finding comes first."""
        primary, *rest = findings
        effects = [finding for finding in rest if finding.cause == primary.cause]
        return cls(primary, effects, [finding for finding in rest if finding not in effects])


def write_findings(run: RunDirectory, findings: Sequence[Finding]) -> None:
    write_json(run.path / "diagnosis.json", [finding.to_json() for finding in findings])


def stored_findings(run: RunDirectory) -> list[Finding]:
    """Empty if the file is missing or unreadable, since it can be made again from the run."""
    try:
        return list(map(Finding.from_json, json.loads((run.path / "diagnosis.json").read_bytes())))
    except (OSError, ValueError, KeyError, TypeError):
        return []
