"""Whole intervals of training under `collections=norms` or `geometry`, with their logging."""

import sys
from functools import partial

from benchmarks import shapes
from benchmarks.ours import opened_job
from benchmarks.worker import interval, serve


def main(shape: str, collections: str, threads: str) -> None:
    overrides = f"hardware.threads={threads}", f"collections={collections}"
    with opened_job(shape, *overrides) as (job, batch, run, logger):
        from normscope.training.geometry import Geometry  # The job has loaded TensorFlow.

        progress, geometry = job.progress, None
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
