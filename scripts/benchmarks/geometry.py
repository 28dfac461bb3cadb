"""Whole intervals of training under `collections=norms` or `geometry`, with their logging."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import shapes
from benchmarks.ours import config_of
from benchmarks.worker import interval, serve
from normscope.loggers.console import Console
from normscope.loggers.run_logger import RunLogger
from normscope.runs.directory import RunDirectory
from normscope.startup import load_tensorflow


def main(shape: str, collections: str, threads: str) -> None:
    config = config_of(shape, f"hardware.threads={threads}", f"collections={collections}")
    load_tensorflow()
    from normscope.runtime.devices import as_tensors
    from normscope.training.geometry import Geometry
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
        geometry = None
        if collections == "geometry":
            geometry = Geometry(job.step, job.batches, run, 0, logger)

        def step() -> None:
            progress.step += 1
            is_logged = progress.step % shapes.LOG_EVERY == 1
            result = job.step(batch, progress.step, shapes.LEARNING_RATE, recording=is_logged)
            if is_logged:
                result.summary.scalars.update(geometry.measure() if geometry else {})
                logger.add(progress.step, result.summary)
                logger.flush()

        serve(partial(interval, step))


if __name__ == "__main__":
    main(*sys.argv[1:])
