"""samples/: the latest sample predictions of validation and of the test, and the test's worst."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from normscope.files import replacing, write_json
from normscope.interface import Sample
from normscope.runs import migrate
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import to_json

WORST = "worst"  # The prefix of the test examples of highest loss.


class StoredSample(NamedTuple):
    picture: Path | None
    fields: dict[str, Any]
    is_wrong: bool | None


def write_samples(run: RunDirectory, step: int, prefix: str, samples: Sequence[Sample]) -> None:
    rows = []
    for number, sample in enumerate(samples):
        name = None
        if sample.picture is not None:
            name = f"{prefix}-{number}.png"
            with replacing(run.path / "samples" / name) as scratch:
                Image.fromarray(sample.picture).save(scratch, format="PNG", compress_level=1)
        fields = {
            k: v if isinstance(v, str) else to_json(float(v)) for k, v in sample.fields.items()
        }
        is_wrong = None if sample.is_wrong is None else bool(sample.is_wrong)
        rows.append({"picture": name, "fields": fields, "wrong": is_wrong})
    write_json(run.path / "samples" / f"{prefix}.json", {"step": step, "samples": rows})


def forget_test(run: RunDirectory) -> None:
    """For a run that goes on, and so will be tested with other weights, or not at all."""
    (run.path / "predictions" / "examples.csv").unlink(missing_ok=True)
    folder = run.path / "samples"
    for prefix in ("test", WORST):
        for path in (folder / f"{prefix}.json", *folder.glob(f"{prefix}-[0-9]*.png")):
            path.unlink(missing_ok=True)


def read_samples(run: RunDirectory) -> tuple[str, list[StoredSample]]:
    """A title, and the samples: of the test if the run got that far."""
    state = run.state()
    for prefix in ("test", "eval") if state["status"] == "finished" else ("eval",):
        if stored := _read(run, prefix):
            step, samples = stored
            title = f"{'Test' if prefix == 'test' else 'Validation'} examples at step {step}"
            if prefix == "test" and state.get("best_step"):
                title = f"Test examples from the best checkpoint, step {state['best_step']}"
            return title, samples
    return "", []


def read_worst(run: RunDirectory) -> list[StoredSample]:
    """From the highest loss down. The fields of each start with `example` and `loss`."""
    stored = _read(run, WORST)
    return stored[1] if stored else []


def _read(run: RunDirectory, prefix: str) -> tuple[int, list[StoredSample]] | None:
    """The step of the weights, and the samples. None if the file is missing or unreadable."""
    folder = run.path / "samples"
    try:
        stored = json.loads((folder / f"{prefix}.json").read_bytes())
        return stored["step"], [
            StoredSample(
                row["picture"] and folder / Path(row["picture"]).name,
                dict(row["fields"]),
                row["wrong"],
            )
            for row in map(migrate.sample, stored["samples"])
        ]
    except (OSError, ValueError, KeyError, TypeError):
        return None
