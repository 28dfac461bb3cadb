"""normscope's own training step and loggers, on a batch in memory."""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import shapes
from benchmarks.worker import serve, timed
from normscope.config.compose import Composer
from normscope.config.schema import Config
from normscope.interface import Array, Arrays, DataSource, Scorer, Split
from normscope.loggers.console import Console
from normscope.loggers.run_logger import RunLogger
from normscope.runs.directory import RunDirectory
from normscope.startup import load_tensorflow

OVERRIDES = {
    "vqa": [
        "model=vqa_recurrent",
        "optimizer=adam",  # As the peers.
        f"model.hidden_dim={shapes.WIDTH}",
        f"model.filter_dim={shapes.FILTER}",
        f"model.num_heads={shapes.HEADS}",
        f"model.num_steps={shapes.STEPS}",
        f"model.dropout={shapes.DROPOUT}",
    ],
    "depth": ["experiment=sfmlearner", "model.pose_net=explainability"],
    "default": [],
    "keras": ["model=keras"],
}
_WRITER_SECONDS = 0.3  # For W&B's own process to finish with a row.


class GeneratedData(DataSource, Split):
    def __init__(self, shape: str) -> None:
        self._batch = shapes.batch_of(shape)
        self.splits, self.fingerprint = {"train": self}, shape

    def __len__(self) -> int:
        return len(next(iter(self._batch.values())))

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        return {key: value[indices] for key, value in self._batch.items()}

    def sizes(self) -> dict[str, Any]:
        return {"vocab_size": shapes.WORDS, "num_answers": shapes.ANSWERS, "num_sources": 2}

    def scorer(self, split: str) -> Scorer:
        raise NotImplementedError("The benchmark has only a training split.")


def config_of(shape: str, *overrides: str) -> Config:
    chosen = [*OVERRIDES[shape], "logger.wandb.mode=offline", *overrides]
    config = Composer().compose(chosen, with_inputs=False).config
    if shape in ("vqa", "depth"):
        config.data = {"_target_": "benchmarks.ours.GeneratedData", "shape": shape}
    return config


def cpu_seconds() -> float:
    """Of this process and of W&B's."""
    children = (child.cpu_times() for child in psutil.Process().children(recursive=True))
    return time.process_time() + sum(used.user + used.system for used in children)


def main(shape: str, threads: str, precision: str) -> None:
    config = config_of(
        shape, f"hardware.threads={threads}", f"hardware.precision={shapes.POLICIES[precision]}"
    )
    load_tensorflow()
    from normscope.runtime.devices import as_tensors
    from normscope.training.job import Job

    job = Job(config, None)
    job.load_state()
    batch, progress = as_tensors(job.batches.at(1)), job.progress
    with (
        tempfile.TemporaryDirectory() as folder,
        RunDirectory.create(Path(folder), config.model_dump()) as run,
        RunLogger(config, run, Console(quiet=True)) as logger,
    ):
        logger.begin(progress, shape, {}, None)
        summaries = []

        def step(recording: bool) -> None:
            progress.step += 1
            result = job.step(batch, progress.step, shapes.LEARNING_RATE, recording=recording)
            if recording:
                summaries.append((progress.step, result.summary))

        def turn(count: int) -> dict[str, list[float]]:
            seconds = defaultdict(list)
            for index in range(count):  # Pairs, in alternating order.
                for name in ("step", "recording")[:: 1 if index % 2 else -1]:
                    seconds[name].append(timed(lambda name=name: step(name == "recording")))  # type: ignore[misc]
            started = cpu_seconds()
            while summaries:
                logger.add(*summaries.pop(0))
                logger.flush()
            time.sleep(_WRITER_SECONDS)
            return {**seconds, "writing": [(cpu_seconds() - started) / count]}

        trained = job.network.trainable.values()
        serve(turn, parameters=sum(int(np.prod(weight.shape)) for weight in trained))


if __name__ == "__main__":
    main(*sys.argv[1:])
