"""The probe batch of `train`: the examples that a run begins with."""

import math

import numpy as np
import tensorflow as tf

from normscope.data.batches import Batches, joined
from normscope.data.strings import as_bytes, holds_strings
from normscope.interface import Arrays, Tensors
from normscope.measuring.probe_batch import MOST_EXAMPLES, ProbeBatch, Subject
from normscope.runs.directory import RunDirectory
from normscope.runs.probe_batch import read_probe_batch, write_probe_batch
from normscope.runtime.network import Network

_MOST_SLICES = 8  # A pass without a gradient fits in memory with about so many times the examples.


def open_probe_batch(
    network: Network, batches: Batches, run: RunDirectory, step: int
) -> ProbeBatch:
    """The network holds the weights of `step`. After step 0, the run's own file counts."""

    def call(batch: Tensors, training: bool) -> None:
        with network.running(batch, training=training, step=tf.constant(0)):
            network(batch, training=training)
        network.added.clear()

    config = network.config
    inputs, first = read_probe_batch(run) if step else ({}, {})
    subject = Subject(network, [call], network.seed_states, config.hardware.eager)
    probe = ProbeBatch(config.collections, subject, inputs or _first_examples(network, batches))
    probe.first = first
    if not step:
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
