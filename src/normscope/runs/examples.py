"""examples.json and highest_losses.csv: the training examples behind a run's losses."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from normscope.data.csv_output import csv_text
from normscope.files import write_json, write_text
from normscope.runs.directory import RunDirectory

RANKING_FILE = "highest_losses.csv"
MOST_NAMED = 20  # In a finding.
_SAME_JUMP = 5  # Steps. An innocent batch that is further back says nothing about a spike.
_AFTERMATH = 25  # Steps. A batch may push the weights so far that the loss peaks only later.


@dataclass(frozen=True)
class Example:
    name: str  # As its user would find it, such as "line 12 of sales.csv".
    loss: float | None  # None if it is not finite.
    fields: dict[str, str] = field(default_factory=dict)  # Such as its target and prediction.

    @property
    def in_words(self) -> str:
        loss = "no finite loss" if self.loss is None else f"loss {self.loss:.3g}"
        parts = [loss, *(f"{key} {value}" for key, value in self.fields.items())]
        text = f"{self.name}: {', '.join(parts)}"
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Blame(BaseModel):
    """The examples that account for a step's jump in the loss or gradient, or for its NaN."""

    step: int
    weights_step: int | None  # Of the weights that scored them. None if their values tell.
    batch_size: int | None  # None if the batch is not known, and all examples were searched.
    count: int
    examples: list[Example]  # The first of those, from the highest loss down.


class Ranking(BaseModel):
    """The training examples by loss, at the end of a run."""

    weights_step: int
    size: int  # Of the training split.
    scored: int
    mean_loss: float
    highest: list[float]  # The top of the finite losses, in falling order.
    examples: list[Example]  # Those of the first few.
    likely_wrong: int | None  # How many targets are. None for targets that cannot be judged.

    @property
    def in_words(self) -> str:
        among = f"the {self.size:,} training examples"
        if self.scored < self.size:
            among = f"a sample of {self.scored:,} of {among}"
        if self.likely_wrong:
            verb = "has" if self.likely_wrong == 1 else "have"
            return f"Of {among}, {self.likely_wrong:,} likely {verb} a wrong label or target."
        if self.likely_wrong is None:
            return f"The highest losses among {among} are kept."
        return f"Of {among}, none is clearly mislabelled. The highest losses are kept."


class KeptExamples(BaseModel):
    blames: list[Blame] = []  # In the order of their steps.
    suspects: dict[int, list[int]] = {}  # By step, the indices of those that seemed mislabelled.
    ranking: Ranking | None = None

    def behind(self, step: int) -> Blame | None:
        """Of that step, or of the one shortly before it at which the trouble began."""
        near = [
            blame
            for blame in self.blames
            if 0 <= step - blame.step <= (_AFTERMATH if blame.count else _SAME_JUMP)
        ]
        return near[-1] if near else None

    def until(self, step: int) -> "KeptExamples":
        """Without the ranking, which belongs to the run's last weights."""
        blames = [blame for blame in self.blames if blame.step <= step]
        suspects = {at: indices for at, indices in self.suspects.items() if at <= step}
        return KeptExamples(blames=blames, suspects=suspects)


def ranking_path(run: RunDirectory) -> Path:
    return run.path / RANKING_FILE


def stored_examples(run: RunDirectory) -> KeptExamples:
    """Empty if the file is missing or unreadable."""
    try:
        return KeptExamples.model_validate(json.loads(_path(run).read_bytes()))
    except (OSError, ValueError):
        return KeptExamples()


def add_blame(run: RunDirectory, blame: Blame) -> None:
    kept = stored_examples(run)
    kept.blames = [*(other for other in kept.blames if other.step < blame.step), blame]
    write_json(_path(run), kept.model_dump())


def add_suspects(run: RunDirectory, step: int, indices: list[int]) -> None:
    kept = stored_examples(run)
    kept.suspects[step] = indices
    write_json(_path(run), kept.model_dump())


def write_ranking(
    run: RunDirectory, ranking: Ranking, listed: Sequence[Example], are_wrong: Sequence[bool]
) -> None:
    """The `listed` examples make the CSV file."""
    keys = list(dict.fromkeys(key for example in listed for key in example.fields))
    rows = [["example", "loss", "likely_wrong", *keys]]
    for example, is_wrong in zip(listed, are_wrong, strict=True):
        loss = "nan" if example.loss is None else f"{example.loss:.6g}"
        verdict = "" if ranking.likely_wrong is None else str(is_wrong).lower()
        rows.append([example.name, loss, verdict, *(example.fields.get(k, "") for k in keys)])
    write_text(ranking_path(run), csv_text(rows))
    kept = stored_examples(run)
    kept.ranking = ranking
    write_json(_path(run), kept.model_dump())


def forget_examples_after(run: RunDirectory, step: int) -> None:
    """For a run that goes on from `step`, and so will end with other weights."""
    ranking_path(run).unlink(missing_ok=True)
    if _path(run).exists():
        write_json(_path(run), stored_examples(run).until(step).model_dump())


def _path(run: RunDirectory) -> Path:
    return run.path / "examples.json"
