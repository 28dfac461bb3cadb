"""What makes a watched step cheap leaves its numbers as NumPy finds them."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import normscope
from harness import Run
from normscope.watching import sample_loss
from normscope.watching.accumulator import Means

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 8, 4)).astype("float32")  # Steps, examples and features.
LABELS, WEIGHTS = RANDOM.integers(0, 3, (40, 8)), RANDOM.uniform(1, 2, (40, 8)).astype("float32")
BARRED = np.array([0, 0, 0, -np.inf], "float32")  # The last class is masked out.


class Classifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = keras.layers.Dense(4, name="head")

    def call(self, x):
        return tf.nn.softmax(self.head(tf.tanh(x)) + BARRED)


def watched(folder, x):
    """The outputs of a model that never changes, and its run."""
    model = Classifier()
    model(X[0])
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")
    kernel, watcher = (
        model.head.kernel.numpy(),
        normscope.watch(model, folder, every=10, logger="local"),
    )
    data = tf.data.Dataset.from_tensor_slices((x, LABELS, WEIGHTS))
    model.fit(data, verbose=0, shuffle=False, callbacks=[watcher])
    return softmax(np.tanh(x) @ kernel + BARRED, axis=-1), Run(folder)


def test_rows_match_numpy_after_a_harmless_infinity_and_with_a_traced_loss(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_loss, "EAGER_CALLS", 3)
    x = X.copy()
    x[26, 0, 0] = np.inf  # In a step that is not logged. The tanh makes it 1.
    shares, run = watched(tmp_path, x)
    picked = np.take_along_axis(shares, LABELS[..., None], axis=-1)[..., 0]
    losses = (-np.log(picked) * WEIGHTS).mean(axis=1)
    expected = {
        "losses/total": losses,
        "losses_sampled/sparse_categorical_crossentropy": losses,
        "losses/weight_decay": np.zeros(40),
        "norms/input": np.linalg.norm(x, axis=-1).mean(axis=1),
        "norms/output": np.linalg.norm(shares, axis=-1).mean(axis=1),
    }
    for tag, values in expected.items():
        assert run.curve(tag) == pytest.approx(
            {s: values[s - 1] for s in (1, 10, 20, 30, 40)}, 1e-5
        )
    assert run.curve("losses_mean/total")[40] == pytest.approx(losses[30:].mean(), 1e-5)
    assert run.state["status"] == "finished"


@pytest.mark.parametrize("jit_compile", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_nan_behind_a_softmax_is_measured_in_its_own_step(jit_compile, tmp_path):
    class Broken(keras.Model):
        def call(self, x):
            return tf.nn.softmax(self.head(x) + tf.pad(tf.sqrt(x[:, :1] + 50), [[0, 0], [1, 1]]))

    model, x = Broken(), X.copy()
    model.head = keras.layers.Dense(3, name="head")
    x[32, 5, 0] = -51
    model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=jit_compile)
    watcher = normscope.watch(model, tmp_path, logger="local")
    model.fit(x.reshape(-1, 4), LABELS.ravel(), 8, verbose=0, shuffle=False, callbacks=[watcher])
    row = next(row for row in Run(tmp_path).rows if row["step"] == 33)
    assert float(row["norms/input"]) == pytest.approx(np.linalg.norm(x[32], axis=-1).mean(), 1e-5)
    assert np.isfinite(float(row["norms/head"])) and np.isnan(float(row["norms/output"]))
    assert json.loads((tmp_path / "diagnosis.json").read_text())[0]["step"] == 33


def test_no_branch_makes_a_step_compute_the_softmax_that_its_loss_goes_around(tmp_path):
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    with normscope.watch(model, tmp_path, logger="local"):
        graph = tf.function(model.train_step).get_concrete_function((X[0], LABELS[0])).graph
    (made,) = (op.outputs[0] for op in graph.get_operations() if op.type == "Softmax")
    assert any(op.type == "If" for op in graph.get_operations())
    assert not {op.type for op in made.consumers()} & {"If", "Sum"}


def test_a_softmax_in_half_precision_is_logged_with_the_models_own_rounding(tmp_path):
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(9, "softmax", dtype="float16")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    norms = np.linalg.norm(np.float64(model.predict_on_batch(X[0])), axis=-1)
    watcher = normscope.watch(model, tmp_path, logger="local")
    model.fit(X[0], LABELS[0], verbose=0, callbacks=[watcher])
    assert Run(tmp_path).curve("norms/output") == pytest.approx({1: norms.mean()}, 1e-6)


def test_means_keep_each_tag_apart_however_they_are_added():
    means, many = Means(), {f"tag_{n}": float(n) for n in range(40)}

    @tf.function
    def step(x):
        with means.together():
            means.add({"twice": x, "infinite": x / 0})
            means.add({"twice": 3 * x})
            means.add(many)
        means.add({"alone": -x})

    step(tf.constant(1.0)), step(tf.constant(2.0))
    assert means.drain() == many | {"twice": 3.0, "infinite": np.inf, "alone": -1.5}
    means.add({"alone": 7.0})
    assert (means.drain(), means.drain()) == ({"alone": 7.0}, {})
