"""The collections `changes` and `spectra` under `train`, which are measured between steps."""

import math

import numpy as np
import tensorflow as tf

from normscope.data.batches import Batches, joined
from normscope.data.strings import as_bytes, holds_strings
from normscope.errors import warn_once
from normscope.interface import Arrays, Tensors
from normscope.loggers.run_logger import RunLogger
from normscope.measuring.probe_batch import MOST_EXAMPLES, PROBING, ProbeBatch, Subject
from normscope.measuring.spectra import DECOMPOSING, kernel_spectra
from normscope.runs.directory import RunDirectory
from normscope.runs.probe_batch import read_probe_batch, write_probe_batch
from normscope.runtime.network import Network
from normscope.training.step import TrainStep

_MOST_SLICES = 8  # A pass without a gradient fits in memory with about so many times the examples.


class Geometry:
    """Make it while the network holds the weights of step `done`, from which the job goes on."""

    def __init__(
        self, step: TrainStep, batches: Batches, run: RunDirectory, done: int, logger: RunLogger
    ) -> None:
        self._network, self._measurer, self._logger = step.network, step.measurers[True], logger
        self._probe: ProbeBatch | None = None
        with logger.warning_on_failure(PROBING):
            self._probe = open_probe_batch(step, batches, run, done)

    def measure(self) -> dict[str, float]:
        network, scalars = self._network, dict[str, float]()
        with self._logger.warning_on_failure(DECOMPOSING):
            weights = {
                n: w for n, w in network.trainable.items() if n not in network.variational.scales
            }
            scalars |= kernel_spectra(self._measurer, weights)
        with self._logger.warning_on_failure(PROBING):
            scalars |= self._probe.measure() if self._probe else {}
        return scalars


def open_probe_batch(step: TrainStep, batches: Batches, run: RunDirectory, done: int) -> ProbeBatch:
    """After step 0, the examples and their first activations come from the run's file."""
    network = step.network

    def call(batch: Tensors, training: bool) -> None:
        with network.running(batch, training=training, step=tf.constant(0)):
            network(batch, training=training)
        network.added.clear()

    inputs, first = read_probe_batch(run) if done else ({}, {})
    wanted, kept = network.config.collections.probe_examples, len(next(iter(inputs.values()), ()))
    if wanted and kept not in (0, wanted):
        warn_once(f"collections.probe_examples is {wanted}, but the run keeps its first {kept}.")
    subject = Subject(
        step.measurers[True], [call], network.seed_states, network.config.hardware.eager
    )
    probe = ProbeBatch(subject, inputs or _first_examples(network, batches))
    probe.first = first
    if not done:
        probe.begin()
        write_probe_batch(run, probe.inputs, probe.first)
    return probe


def _first_examples(network: Network, batches: Batches) -> Arrays:
    config, size = network.config, batches.batch_size
    affordable = _MOST_SLICES * size // (batches.replicas * config.optimizer.accumulate)
    count = config.collections.probe_examples or min(size, MOST_EXAMPLES, affordable)
    some = [joined(batches.everywhere(step + 1)) for step in range(math.ceil(count / size))]
    arrays = {key: np.concatenate([batch[key] for batch in some])[:count] for key in some[0]}
    return {key: as_bytes(v) if holds_strings(v) else v for key, v in arrays.items()}
