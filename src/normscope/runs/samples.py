"""samples/: the latest sample predictions of validation and of the test, for the report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from normscope.files import replacing, write_json
from normscope.interface import Sample
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import to_json


def write_samples(run: RunDirectory, step: int, prefix: str, samples: Sequence[Sample]) -> None:
    rows = []
    for number, sample in enumerate(samples):
        name = None if sample.picture is None else f"{prefix}-{number}.png"
        if sample.picture is not None:
            with replacing(run.path / "samples" / str(name)) as scratch:
                Image.fromarray(sample.picture).save(scratch, format="PNG", compress_level=1)
        fields = {
            k: v if isinstance(v, str) else to_json(float(v)) for k, v in sample.fields.items()
        }
        rows.append({"picture": name, "fields": fields})
    write_json(run.path / "samples" / f"{prefix}.json", {"step": step, "samples": rows})


def read_samples(run: RunDirectory) -> tuple[str, list[tuple[Path | None, dict[str, Any]]]]:
    """A title, and each sample's picture and fields: of the test if the run got that far."""
    folder = run.path / "samples"
    splits = {"test": "Test"} if run.state()["status"] == "finished" else {}
    for prefix, split in (splits | {"eval": "Validation"}).items():
        try:
            stored = json.loads((folder / f"{prefix}.json").read_bytes())
            return f"{split} examples at step {stored['step']}", [
                (row["picture"] and folder / Path(row["picture"]).name, dict(row["fields"]))
                for row in stored["samples"]
            ]
        except (OSError, ValueError, KeyError, TypeError):
            continue
    return "", []
