"""A run's sample predictions with their pictures, as the page's scripts get them."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from normscope.review.loaded_run import LoadedRun
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import to_json
from normscope.runs.samples import StoredSample, read_samples

PICTURE_BYTES = 20_000_000  # For all the samples that are sent together.


def samples(run: LoadedRun, budget: int) -> dict[str, Any]:
    """The title says so if `budget` bytes do not hold all of the pictures."""
    folder = run.entry.path
    title, stored = read_samples(RunDirectory(folder)) if run.entry.settings else ("", [])
    items = sample_items(stored, folder, budget)
    if len(items) < len(stored):
        title += f" ({len(items)} of {len(stored)})"
    return {"title": title, "items": items}


def sample_items(stored: Sequence[StoredSample], folder: Path, budget: int) -> list[dict[str, Any]]:
    """For `sampleFigure` in samples.js: the first sample, and the next while their pictures fit.

    `folder` is the run's, and `budget` is in bytes.
    """
    items: list[dict[str, Any]] = []
    for path, fields, is_wrong in stored:
        picture = b""
        with suppress(OSError):
            # A link could put a file from outside the run into a page that is then passed on.
            is_own = path and path.resolve().is_relative_to(folder.resolve())
            picture = path.read_bytes() if path and is_own else b""
        budget -= len(picture)
        if items and budget < 0:
            break
        png = base64.b64encode(picture).decode()
        items.append({"png": png, "fields": to_json(fields), "wrong": is_wrong})
    return items
