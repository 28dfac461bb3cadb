"""One set of taps serves `train` on an unmarked model, `watch` on a marked one, and faults."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import normscope
from harness import Run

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
