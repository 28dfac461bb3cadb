"""What a run does differently on a GPU, taken on a CPU."""

import numpy as np
import pytest
import tensorflow as tf

import harness
from harness import assert_identical
from normscope.data.batches import TrainingBatches
from normscope.families.depth.geometry import splat, warp
from normscope.layers.fast_cpu import fusion
from normscope.layers.pooling import maximum_of_slices
from normscope.runtime.devices import Devices
from normscope.training.step import TrainStep
from toy_family import ToySplit

SPARSE_LOGS = ("trainer.steps=12", "trainer.log_every=5", "hardware.fast_cpu_ops=false")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Calling it makes later jobs believe so. It gives the order of launches and reads."""

    def begin():
        events, launch, read, init = [], TrainStep.launch, TrainStep.result_of, Devices.__init__

        def on_gpu(self, *arguments, **options):
            init(self, *arguments, **options)
            self.on_gpu = True

        def launching(self, shards, step, *rest, **options):
            events.append(step)
            return launch(self, shards, step, *rest, **options)

        def reading(self, found, step, rate):
            events.append(-step)
            return read(self, found, step, rate)

        monkeypatch.setattr(Devices, "__init__", on_gpu)
        monkeypatch.setattr(TrainStep, "launch", launching)
        monkeypatch.setattr(TrainStep, "result_of", reading)
        return events

    return begin


def test_the_host_reads_only_at_logged_steps_and_logs_the_same(train, as_on_a_gpu):
    waiting = train(*SPARSE_LOGS)
    events = as_on_a_gpu()
    assert_identical(train(*SPARSE_LOGS), waiting)
    assert events == [
        *(1, -1, 2, -2, 3, 4, 5, -3, -4, -5),
        *(6, 7, 8, 9, 10, -6, -7, -8, -9, -10, 11, 12, -11, -12),
    ]


@pytest.mark.full
def test_a_divergence_between_logged_steps_is_placed_at_its_own_step(train, as_on_a_gpu):
    example = TrainingBatches(ToySplit(100, 1), seed=0, batch_size=16).indices(3)[0]
    settings = (*SPARSE_LOGS, f"data.huge_example={example}", "optimizer=sgd")
    settings += ("optimizer.learning_rate=0.1", "model.batch_norm=false", "trainer.log_every=10")
    waiting = train(*settings, exit_code=3)
    assert 3 < waiting.state["step"] < 10
    events = as_on_a_gpu()
    ahead = train(*settings, exit_code=3)
    assert 10 in events
    assert ahead.rows == waiting.rows
    assert [ahead.state[key] for key in ("step", "fault")] == [
        waiting.state[key] for key in ("step", "fault")
    ]


@pytest.mark.full
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("model=maml", True),
        ("model=maml hardware.xla=false", False),
        ("model=maml hardware.eager=true", False),
        ("model=toy", False),
        ("model=toy hardware.xla=true", True),
    ],
)
def test_xla_is_on_by_default_only_on_a_gpu_and_for_our_own_code(overrides, expected, as_on_a_gpu):
    on_cpu = harness.job(*overrides.split()).devices.describe()
    assert ("XLA" in on_cpu) == ("xla=true" in overrides)
    as_on_a_gpu()
    assert ("XLA" in harness.job(*overrides.split()).devices.describe()) == expected


@pytest.mark.full
def test_gradients_cross_the_replicas_once():
    code = """
import harness
job = harness.job("hardware=cpu_mirrored", "model.batch_norm=false", "collections=none")
kernel = tuple(job.network.trainable["head/kernel"].shape)
ops = job.step.graph(job.batches.at(1)).get_operations()
sums = [op for op in ops if op.type == "AddN" and op.outputs[0].shape == kernel]
print(sum(len({tensor.device for tensor in op.inputs}) > 1 for op in sums))
"""
    out, _ = harness.finish(harness.start_warm(code, script="-c"))
    assert out.split()[-1] == "1"


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("side", "stride"), [(2, 2), (3, 2), (3, 1)])
def test_deterministic_pooling_is_tensorflow_s_even_among_equal_values(side, stride, padding):
    x = tf.constant(np.random.default_rng(0).integers(-4, 0, (2, 7, 8, 3)), tf.float32)
    found = []
    for pool in (maximum_of_slices, tf.nn.max_pool2d):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = pool(x, side, stride, padding)
        upstream = tf.reshape(tf.range(tf.size(y), dtype=tf.float32), y.shape)
        found.append([y.numpy(), tape.gradient(y, x, upstream).numpy()])
    np.testing.assert_equal(*found)


def test_the_warp_and_the_splat_give_the_same_with_a_gpu_s_indices():
    random = np.random.default_rng(0)
    image = tf.constant(random.random((2, 8, 12, 3)), tf.float32)
    places = tf.constant(random.uniform(-2, 13, (2, 8, 12, 2)), tf.float32)
    motion = warp.motion_matrix(tf.constant(random.normal(0, 0.1, (2, 6)), tf.float32))
    camera = tf.constant([[[9.0, 0, 6], [0, 9, 4], [0, 0, 1]]] * 2)
    found = {}
    for is_cpu in (True, False):
        fusion.set_enabled(is_cpu)
        canvas = splat.splat(image, image[..., :1], motion, camera, 1.0)
        found[fusion.index_dtype()] = [warp.sample(image, places).numpy(), canvas.numpy()]
    np.testing.assert_equal(found[tf.int64], found[tf.int32])


@pytest.mark.full
def test_a_failure_under_automatic_xla_names_the_switch(train, as_on_a_gpu, monkeypatch):
    as_on_a_gpu()
    monkeypatch.setattr("normscope.training.job.Job._train", lambda *_: tf.ones([-1]))
    with pytest.raises(tf.errors.OpError, match=r"hardware\.xla=false"):
        train("model=maml", "data.tasks=2")
