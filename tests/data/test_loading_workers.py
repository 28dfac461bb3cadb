import threading

import numpy as np
import pytest

import harness
from normscope.config.components import build, loading_workers
from normscope.data.batches import TrainingBatches, prefetched


@pytest.mark.parametrize("model", ["depth_pose", "siamese", "vqa_attention"])
def test_any_number_of_workers_loads_the_same_batches(model):
    zoom = ["data.zoom=1.15"] * (model == "depth_pose")
    config = harness.compose(*harness.shallow(model), *zoom, "data.workers=3")
    split, threads = build("data", config.data).splits["train"], threading.Barrier(3, timeout=60)
    batches = TrainingBatches(split, seed=0, batch_size=4)

    def together(step):
        threads.wait()  # It passes only if three batches are being loaded at once.
        return batches.at(step)

    found = list(prefetched(together, range(1, 7), loading_workers(config.data)))
    np.testing.assert_equal(found, list(map(batches.at, range(1, 7))))
