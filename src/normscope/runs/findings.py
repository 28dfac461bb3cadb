"""diagnosis.json: what went wrong in a run, where and when."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from normscope.files import write_json
from normscope.runs.directory import RunDirectory

NON_FINITE = "non_finite"


@dataclass(frozen=True)
class Finding:
    kind: str
    step: int  # The onset.
    where: str  # A layer, a variable, a batch key or a tag.
    evidence: str
    advice: str
    tag: str | None = None  # The logged curve that shows it.
    phase: str | None = None  # Of a non-finite value: input, forward, loss, backward or update.

    @property
    def headline(self) -> str:
        what = "Non-finite value" if self.kind == NON_FINITE else self.kind.replace("_", " ")
        phase = f" ({self.phase})" if self.phase else ""
        return f"{what.capitalize()} at step {self.step}{phase} in {self.where}"

    @property
    def message(self) -> str:
        return f"{self.headline}. {self.evidence} {self.advice}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"message": self.message}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(**{field.name: values[field.name] for field in fields(cls)})


def write_findings(run: RunDirectory, findings: Sequence[Finding]) -> None:
    write_json(run.path / "diagnosis.json", [finding.to_json() for finding in findings])


def stored_findings(run: RunDirectory) -> list[Finding]:
    """Empty if the file is missing or unreadable, since it can be made again from the run."""
    try:
        return list(map(Finding.from_json, json.loads((run.path / "diagnosis.json").read_bytes())))
    except (OSError, ValueError, KeyError, TypeError):
        return []
