"""normscope's own training step and loggers, on a batch in memory."""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from normscope.training.job import Job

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


@contextmanager
def opened_job(shape: str, *overrides: str) -> Iterator[tuple["Job", Any, RunDirectory, RunLogger]]:
    """A job to step by hand, its first batch, and a temporary run with its logger."""
    config = config_of(shape, *overrides)
    load_tensorflow()
    from normscope.runtime.devices import as_tensors
    from normscope.training.job import Job

    job = Job(config, None)
    job.load_state()
    with (
        tempfile.TemporaryDirectory() as folder,
        RunDirectory.create(Path(folder), config.model_dump()) as run,
        RunLogger(config, run, Console(quiet=True)) as logger,
    ):
        logger.begin(job.progress, shape, {}, None)
        yield job, as_tensors(job.batches.at(1)), run, logger


def main(shape: str, threads: str, precision: str) -> None:
    hardware = f"hardware.threads={threads}", f"hardware.precision={shapes.POLICIES[precision]}"
    with opened_job(shape, *hardware) as (job, batch, _, logger):
        progress = job.progress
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
