"""From the command to the first step on large generated data sets, at one size and ten times it."""

import os
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import generated_sets
from benchmarks.whole_runs import first_step

_VIEWS_PER_BUILDING, _REAL_BUILDINGS = 8000, 10
_VQA = ("data=vqa_v2", "data.image_size=32")
_TASKONOMY = ("model=taskonomy_dense", "data=taskonomy", "data.image_size=256")


def large_sets(threads: int) -> dict[str, Any]:
    """The second launch finds the cache that the first has filled."""
    found = {}
    for kind, size in (
        ("vqa_v2", 65_800),
        ("vqa_v2", 658_000),
        ("taskonomy", 400_000),
        ("taskonomy", 4_000_000),
    ):
        with tempfile.TemporaryDirectory() as folder:
            root, cache = Path(folder, "data"), Path(folder, "cache")
            found[f"{kind} {size}"] = launches(kind, _generated(kind, size, root), cache, threads)
    return found


def launches(kind: str, root: Path, cache: Path, threads: int) -> dict[str, Any]:
    overrides = [*(_TASKONOMY if kind == "taskonomy" else _VQA), f"data.root={root}"]
    overrides += ["trainer.batch_size=8", f"hardware.threads={threads}"]
    found: dict[str, Any] = {
        launch: first_step(*overrides, environment={"NORMSCOPE_CACHE": str(cache)})
        for launch in ("first", "second")
    }
    sizes = (
        Path(parent, name).stat().st_size for parent, _, names in os.walk(cache) for name in names
    )
    return found | {"cache_megabytes": round(sum(sizes) / 1e6)}


def _generated(kind: str, size: int, root: Path) -> Path:
    if kind == "vqa_v2":
        generated_sets.vqa_v2(root, size)
    else:
        points = _VIEWS_PER_BUILDING // generated_sets.VIEWS_PER_POINT
        generated_sets.taskonomy(root, _REAL_BUILDINGS, points, ["normal", "depth_zbuffer"])
        generated_sets.link_buildings(root, size // _VIEWS_PER_BUILDING)
    return root
