"""Time and memory of the readers and the report, on generated files of growing size."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.contest import worker_environment
from benchmarks.worker import peak_bytes, timed

_SIZES = {
    "table": (100_000, 1_000_000),
    "poses": (20_000, 200_000),
    "images": (2000, 20_000),
    "report": (100,),
}
_TAGS = _LOGGED_STEPS = 200


def scaling() -> dict[str, Any]:
    """Each in a fresh process with an empty cache. Its memory includes the interpreter's."""
    found = {}
    for kind, size in ((kind, size) for kind, sizes in _SIZES.items() for size in sizes):
        with tempfile.TemporaryDirectory() as folder:
            _generate(kind, size, Path(folder, "data"))
            command = [sys.executable, "-m", "benchmarks.scaling", kind, f"{folder}/data"]
            environment = worker_environment() | {"NORMSCOPE_CACHE": f"{folder}/cache"}
            printed = subprocess.check_output(command, env=environment, text=True)
        found[f"{kind} {size}"] = json.loads(printed.splitlines()[-1])
    return found


def _generate(kind: str, size: int, path: Path) -> None:
    random = np.random.default_rng(0)
    if kind == "table":
        rows = (f'photos/{n}.jpg,"What is, in {n}, on the table?",a kettle\n' for n in range(size))
        path.write_text("image,question,answer\n" + "".join(rows))
    elif kind == "poses":
        np.savetxt(path, random.normal(size=(size, 12)))
    elif kind == "images":
        path.mkdir()
        for number in range(size):
            pixels = random.integers(256, size=(96, 128, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(path / f"{number}.jpg")
    else:
        generate_runs(path, size)


def generate_runs(folder: Path, count: int) -> None:
    """A sweep with five seeds of each learning rate."""
    random = np.random.default_rng(0)
    for number in range(count):
        _generate_run(folder / str(number), number, random)


def _generate_run(run: Path, number: int, random: np.random.Generator) -> None:
    kinds = ("norms", "gradients", "weights", "updates")
    tags = ["losses/total", *(f"{kinds[n % 4]}/layer{n // 4}/kernel" for n in range(_TAGS - 1))]
    rows = random.uniform(1e-3, 2e-3, (_LOGGED_STEPS, _TAGS)).tolist()
    lines = (
        {"step": 25 * (n + 1), **dict(zip(tags, row, strict=True))} for n, row in enumerate(rows)
    )
    run.mkdir(parents=True)
    (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    config = {"seed": number % 5, "optimizer": {"learning_rate": (1 + number // 5) / 1000}}
    (run / "config.yaml").write_text(json.dumps(config))
    state = {"format": 1, "status": "finished", "step": 25 * _LOGGED_STEPS, "metrics": {}}
    (run / "run.json").write_text(json.dumps(state))


def _read(kind: str, path: Path) -> None:
    """The time includes the imports, so each kind loads only its own."""
    if kind == "table":
        from normscope.families.vqa.datasets.table import read_questions

        read_questions(path)
    elif kind == "poses":
        from normscope.families.depth.datasets.numbers import read_rows

        read_rows(path, 12)
    elif kind == "images":
        from normscope.data.folders import image_files
        from normscope.data.images import ImageStore

        ImageStore(image_files(path), (64, 64))
    else:
        from normscope.commands import report

        report.main([str(path), "-o", f"{path}.html"])


if __name__ == "__main__":
    seconds = timed(lambda: _read(sys.argv[1], Path(sys.argv[2])))
    print(json.dumps({"seconds": round(seconds, 2), "peak_bytes": peak_bytes()}))
