"""One set of taps serves `train` on an unmarked model, `watch` on a marked one, and faults."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import normscope
from harness import Run
from normscope.measuring.aggregates import summarize
from normscope.measuring.measurer import Measurer
from normscope.measuring.taps import Taps

UNMARKED = ("model=toy", "model._target_=toy_family.UnmarkedModel", "optimizer.learning_rate=0")
X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


@pytest.mark.parametrize("setting", ["seed=0", "hardware.xla=true", "optimizer.accumulate=4"])
def test_train_logs_every_layer_of_a_model_without_marks(setting, train):
    run = train(*UNMARKED, "trainer.steps=1", setting)
    weights, row = run.arrays("model/"), run.rows[0]
    x = harness.job(*UNMARKED).batches.at(1)[0]["features"]
    expected = {}
    for call in range(2):
        x = np.tanh(x @ weights["shared/kernel"])
        expected[f"norms/shared/call_{call}"] = np.linalg.norm(x, axis=1).mean()
    expected["norms/head"] = np.linalg.norm(x @ weights["head/kernel"], axis=1).mean()
    norms = {tag: value for tag, value in row.items() if tag.startswith("norms/")}
    assert norms == pytest.approx(expected, rel=1e-5)
    assert "eval/norms/head" in row
    assert "call" not in vars(normscope.load(run.path).model.head)


def test_a_model_with_marks_logs_only_those(train):
    assert {tag for tag in train("trainer.steps=1").tags if tag.startswith("norms/")} == {
        "norms/hidden"
    }


class Marked(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = keras.layers.Dense(2, name="head")

    def call(self, x):
        for _ in range(2):  # One name twice, which `record` would refuse.
            x = normscope.collect("norms", "doubled", 2 * x)
        normscope.collect("norms", "head", x, mask=tf.range(8) < 3)
        normscope.collect("losses", "total", 0.0)
        tf.while_loop(
            lambda y: tf.reduce_sum(y) < 0, lambda y: [normscope.collect("norms", "loop", -y)], [x]
        )
        return self.head(x)


def test_watch_logs_marks_beside_the_layers(tmp_path, caplog):
    model = Marked()
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=False)
    watcher = normscope.watch(model, tmp_path, logger="local")
    model.fit(X, X[:, :2], 8, shuffle=False, verbose=0, callbacks=[watcher])
    lengths, row = np.linalg.norm(X, axis=1), Run(tmp_path).rows[0]
    expected = {
        "norms/doubled/call_0": 2 * lengths.mean(),
        "norms/doubled/call_1": 4 * lengths.mean(),
        "norms/head_1": 4 * lengths[:3].mean(),
        "norms/head": np.linalg.norm(4 * X @ model.head.kernel.numpy(), axis=1).mean(),
    }
    assert {tag: row[tag] for tag in expected} == pytest.approx(expected, rel=1e-5)
    assert row["losses/total"] == pytest.approx(model.history.history["loss"][0])
    assert "norms/loop is collected inside a graph loop" in caplog.text


def test_the_layers_inside_one_with_a_state_size_are_logged(tmp_path):
    agent = keras.Sequential([keras.layers.Dense(2, name="inner")], name="agent")
    agent.state_size = 3
    model = keras.Sequential([agent])
    model.compile("sgd", "mse")
    model.fit(X, X[:, :2], verbose=0, callbacks=[normscope.watch(model, tmp_path, logger="local")])
    assert "norms/agent/inner" in Run(tmp_path).tags


class EveryOther(keras.Layer):
    """It passes on a mask that no longer fits."""

    def __init__(self):
        super().__init__(name="every_other")
        self.supports_masking = True

    def call(self, x):
        return x[:, ::2] + 1


@pytest.mark.parametrize("length", [4, None])
def test_masked_positions_stay_out_of_the_norms(length):
    dense = keras.layers.Dense(2, bias_initializer="ones", name="dense")
    model = keras.Sequential([keras.Input([None, 3]), keras.layers.Masking(), dense, EveryOther()])
    x = X.reshape(2, 4, 3) * np.float32([[1, 1, 1, 0], [1, 0, 0, 0]])[..., None]
    measured = SimpleNamespace(marks_norms=False, takes_batch=False, taps=Taps(model))

    @tf.function(input_signature=[tf.TensorSpec([None, length, 3])], autograph=False)
    def measure(inputs):
        with Measurer(harness.compose().collections, measured).forward_pass() as aggregates:
            model(inputs)
        return aggregates()

    found, outputs = summarize(measure(x)).scalars, x @ dense.kernel.numpy() + 1
    norms = np.linalg.norm(outputs[x.any(axis=-1)], axis=-1)
    assert [found["norms/dense"], found["norms_max/dense"]] == pytest.approx(
        [norms.mean(), norms.max()]
    )
    strided = np.linalg.norm(outputs[:, ::2] + 1, axis=-1)
    assert found["norms/every_other"] == pytest.approx(strided.mean())
