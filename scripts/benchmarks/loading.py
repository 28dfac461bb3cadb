"""Examples loaded per second: the depth recipes' augmentation, and `data.workers`."""

import json
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

from benchmarks import generated_sets
from benchmarks.contest import release_environment, worker_environment

_FRAMES, _STEPS = (100, 1000), 25


def loading(release: Path | None) -> dict[str, Any]:
    """`release` is a checkout of another commit, which loads the same frames."""
    found: dict[str, Any] = {}
    environments = {"": worker_environment()}
    environments |= {" (release)": release_environment(release)} if release else {}
    for count in _FRAMES:
        with tempfile.TemporaryDirectory() as folder:
            generated_sets.frames(Path(folder, "clip"), count, (160, 576))
            for recipe in ("sfmlearner", "df_net"):
                for suffix, environment in environments.items():
                    command = [sys.executable, "-m", "benchmarks.loading", recipe, f"{folder}/clip"]
                    cached = environment | {"NORMSCOPE_CACHE": f"{folder}/cache"}
                    printed = subprocess.check_output(
                        command, env=cached, text=True, stderr=subprocess.DEVNULL
                    )
                    found[f"{recipe}, {count} frames{suffix}"] = json.loads(printed)
    return found


def _measure(recipe: str, clip: str) -> dict[str, Any]:
    """The checksum is of the pixels of all batches."""
    from normscope.config.components import build
    from normscope.config.compose import Composer
    from normscope.data.batches import TrainingBatches

    own = Composer().compose([f"experiment={recipe}"], with_inputs=False).config
    video = ["model=depth_pose", "data=video", f"data.root={clip}", "data.field_of_view=80"]
    settings = Composer().compose(video).config.data
    settings |= {key: own.data[key] for key in ("image_size", "snippet_length", "zoom", "flip")}
    split = build("data", settings).splits["train"]
    batches = TrainingBatches(split, seed=0, batch_size=own.trainer.batch_size)
    examples, steps, checksum = _STEPS * own.trainer.batch_size, range(1, _STEPS + 1), 0
    for step in steps:
        checksum = zlib.crc32(batches.at(step)[0]["frames"].tobytes(), checksum)
    started = time.process_time()
    for step in steps:
        batches.at(step)
    found = {"per_cpu_second": round(examples / (time.process_time() - started))}
    for workers in (1, 2) if "workers" in settings else ():
        from normscope.data.batches import prefetched  # A release may have neither.

        started = time.perf_counter()
        for _ in prefetched(batches.at, steps, workers):
            pass
        found[f"per_second_by_{workers}"] = round(examples / (time.perf_counter() - started))
    return found | {"checksum": checksum}


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
