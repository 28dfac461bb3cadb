"""`normscope.watch` on models that know nothing of it, against NumPy and an unwatched twin."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import normscope
from harness import Run
from normscope.commands import diagnose, evaluate, report
from normscope.errors import UserError
from normscope.measuring.naming import named_weights
from wandb_files import logged_scalars

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(16, 5)).astype("float32"), RANDOM.integers(3, size=16)
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
Dense = keras.layers.Dense


class Reversed(keras.Layer):
    def call(self, x):
        return tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: -3 * dy))(x)


class Subclassed(keras.Model):
    """It makes its layers only when built, and calls one of them twice."""

    def build(self, shape):
        self.shared, self.flip = Dense(5, "tanh", name="shared"), Reversed(name="flip")
        self.head = Dense(3, name="head")

    def call(self, x):
        return self.head(self.flip(self.shared(self.shared(x))))


def sequential():
    layers = [Dense(8, "relu", name="hidden"), keras.layers.Dropout(0.2), Dense(3, name="head")]
    return keras.Sequential(layers), X


def lstm():
    ids = keras.Input([6], dtype="int32")
    words = keras.layers.Embedding(4, 5, name="words")(ids)
    state = keras.layers.LSTM(7, name="lstm")(words)
    return keras.Model(ids, Dense(3, name="head")(state)), np.arange(96).reshape(16, 6) % 4


def application():
    options = {"weights": None, "classes": 3, "classifier_activation": None, "dropout": 0}
    model = keras.applications.MobileNet((32, 32, 3), alpha=0.25, **options)
    return model, np.random.default_rng(1).normal(size=(16, 32, 32, 3)).astype("float32")


def built(make):
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    return make()


def fit(make, watch_in=None, epochs=3, every=1, **compiling):
    model, x = built(make)
    model.compile(compiling.pop("optimizer", None) or keras.optimizers.SGD(0.1), LOSS, **compiling)
    callbacks = [normscope.watch(model, watch_in, every=every, logger="local")] if watch_in else []
    model.fit(x, Y, 16, epochs, verbose=0, shuffle=False, callbacks=callbacks)
    return model


def norm(array):
    return np.linalg.norm(np.asarray(array, float))


@pytest.mark.parametrize(
    ("make", "layer"),
    [(lstm, "lstm"), pytest.param(application, "conv_dw_2_relu", marks=pytest.mark.full)],
    ids=["lstm", "mobilenet"],
)
def test_norms_in_fit_match_numpy_and_training_is_unchanged(make, layer, tmp_path):
    watched, row = fit(make, tmp_path, epochs=1), Run(tmp_path).rows[0]
    model, x = built(make)
    before = {name: w.numpy() for name, w in named_weights(model).items() if w.trainable}
    inner = keras.Model(model.input, model.get_layer(layer).output)(x, training=True)
    lengths = np.linalg.norm(inner, axis=-1)
    assert row[f"norms/{layer}"] == pytest.approx(lengths.mean(), rel=1e-4)
    assert row[f"norms_max/{layer}"] == pytest.approx(lengths.max(), rel=1e-4)
    plain = fit(make, epochs=1)
    for ours, theirs in zip(watched.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6, 1e-6)  # Sums may run in another order.
    for name, old in before.items():
        new = named_weights(plain)[name].numpy()
        assert row[f"weights/{name}"] == pytest.approx(norm(new), rel=1e-4)
        # Plain SGD moves a weight by its gradient times the rate.
        assert row[f"gradients/{name}"] == pytest.approx(norm(new - old) / 0.1, 1e-3, 1e-5)
        if norm(old):
            assert row[f"updates/{name}"] == pytest.approx(norm(new - old) / norm(old), rel=1e-3)


@pytest.mark.parametrize("compiled", [lambda f: f, tf.function, tf.function(jit_compile=True)])
def test_a_custom_loop_over_a_subclassed_model_with_a_custom_gradient(compiled, tmp_path):
    model, optimizer = built(Subclassed), keras.optimizers.SGD(0.0)

    @compiled
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        gradients = tape.gradient(loss, model.trainable_weights)
        optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
        return loss

    with normscope.watch(model, tmp_path, optimizer=optimizer, logger="local") as watcher:
        for _ in range(3):
            loss = step(X)
            model(100 * X)  # Validation, which must not count.
            watcher.step(loss)
        watcher.log({"eval/accuracy": 0.5})
    kernel, _, head, _ = model.get_weights()
    first = np.tanh(X @ kernel)
    second = np.tanh(first @ kernel)
    late = -3 * head.sum(axis=1) * (1 - second**2)
    early = late @ kernel.T * (1 - first**2)
    expected = {
        "norms/shared/call_0": np.linalg.norm(first, axis=1).mean(),
        "norms/shared/call_1": np.linalg.norm(second, axis=1).mean(),
        "gradients/shared/kernel": norm(first.T @ late + X.T @ early),
        "losses/total": (second @ head).sum(),
    }
    run = Run(tmp_path)
    assert [row["step"] for row in run.rows] == [1, 3]
    for row in run.rows:
        assert {tag: row[tag] for tag in expected} == pytest.approx(expected, rel=1e-4)
    assert (run.state["status"], run.state["metrics"]) == ("finished", {"eval/accuracy": 0.5})
    assert "call" not in vars(model.shared) and "apply" not in vars(optimizer)


@pytest.mark.full
@pytest.mark.parametrize("option", [{}, {"jit_compile": True}, {"run_eagerly": True}])
def test_dropout_and_weights_are_those_of_an_unwatched_fit(option, tmp_path):
    watched, plain = fit(sequential, tmp_path, **option), fit(sequential, **option)
    np.testing.assert_allclose(watched.get_weights()[0], plain.get_weights()[0], atol=1e-7)
    losses = Run(tmp_path).curve("losses/total")
    np.testing.assert_allclose(list(losses.values()), plain.history.history["loss"], rtol=1e-6)
    assert {"norms/hidden", "dead_units/hidden", "gradients/global"} <= Run(tmp_path).tags


@pytest.mark.full
def test_loss_scaling_does_not_show_in_the_gradients(tmp_path):
    scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1))
    fit(sequential, tmp_path / "scaled", optimizer=scaled)
    fit(sequential, tmp_path / "plain")
    curves = [Run(tmp_path / name).curve("gradients/global") for name in ("scaled", "plain")]
    assert curves[0] == pytest.approx(curves[1], rel=1e-5)


def test_masks_weights_and_an_ignored_class_count_as_in_keras_for_a_model_of_text(tmp_path):
    texts = tf.constant(["a b a", "b", "a a", "b b a"])
    ids = np.array([[2, 3, 2], [3, 0, 0], [2, 2, 0], [3, 3, 2]])
    labels = np.array([[0, -1, 1], [1, 2, 2], [-1, 0, 2], [1, 1, 2]])
    weights = np.float32([[1, 2, 3], [2, 1, 1], [1, 3, 2], [1, 2, 0]])
    words = keras.layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=3)
    embedding = keras.layers.Embedding(4, 5, mask_zero=True, name="words")
    model = keras.Sequential([keras.Input([], dtype="string"), words, embedding, Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1, name="ce")
    model.compile("sgd", loss, run_eagerly=True)
    lengths = np.linalg.norm(embedding.get_weights()[0][ids], axis=-1)
    batch = tf.data.Dataset.from_tensors((texts, labels, weights))
    watcher = normscope.watch(model, tmp_path, logger="local")
    (expected,) = model.fit(batch, shuffle=False, verbose=0, callbacks=[watcher]).history["loss"]
    row = Run(tmp_path).rows[0]
    assert row["norms/words"] == pytest.approx(lengths[ids > 0].mean(), rel=1e-5)
    assert [row["losses/total"], row["losses_sampled/ce"]] == pytest.approx([expected] * 2, 1e-5)
    assert row["examples_seen"] == 4
    targets = json.loads((tmp_path / "task.json").read_text())["terms"]["ce"]["targets"]
    assert (targets["low"], targets["high"]) == (0, 1)  # 2 is only where nothing counts.


def test_a_nan_between_logging_steps_is_placed_and_the_commands_read_the_run(tmp_path, capsys):
    x = np.abs(np.tile(X, (8, 1)))
    x[16 * 6, 0] = -1
    root = keras.layers.Lambda(tf.sqrt, name="root")
    model = keras.Sequential([keras.layers.Rescaling(2.0), root, Dense(3, name="head")])
    model.compile("adam", LOSS, metrics=["accuracy"])
    watcher = normscope.watch(model, run := tmp_path / "run", settings={"width": np.int64(3)})
    options = {"shuffle": False, "verbose": 0, "validation_data": (X, Y)}
    model.fit(x, np.tile(Y, 8), 16, callbacks=[watcher], **options)
    assert Run(run).state["status"] == "diverged"
    assert logged_scalars(run / "wandb")[1]["norms/root"] == Run(run).rows[0]["norms/root"]
    assert any(b"norms/root" in path.read_bytes() for path in (run / "tensorboard").iterdir())
    capsys.readouterr()
    diagnose.main([str(run), "--json"])
    found = json.loads(capsys.readouterr().out)[0]
    assert (found["step"], found["phase"], found["where"]) == (7, "forward", "root")
    report.main([str(run), "-o", str(tmp_path / "page.html")])
    assert "step 7 (forward) in root" in capsys.readouterr().out
    with pytest.raises(UserError, match="keeps norms but no model"):
        evaluate.main([str(run)])


def test_a_model_that_was_fitted_before_is_watched_and_no_run_is_overwritten(tmp_path):
    model = fit(sequential)
    with pytest.raises(ZeroDivisionError), normscope.watch(model, tmp_path, logger="local") as w:
        for _ in range(2):
            model.fit(X, Y, 4, callbacks=[w], verbose=0)
        raise ZeroDivisionError
    assert list(Run(tmp_path).curve("norms/hidden")) == [1, 8]
    assert Run(tmp_path).state["status"] == "failed"
    with pytest.raises(UserError, match="never overwritten"):
        model.fit(X, Y, callbacks=[normscope.watch(model, tmp_path)])


@pytest.mark.full
def test_a_recompiled_model_keeps_its_gradients_and_only_real_updates_are_logged(tmp_path):
    model = fit(sequential)
    with normscope.watch(model, tmp_path, every=1, logger="local") as watcher:
        model.compile(keras.optimizers.SGD(0.25, gradient_accumulation_steps=2), LOSS)
        model.fit(X, Y, 4, callbacks=[watcher], verbose=0)
        model.compile(keras.optimizers.SGD(0.5), LOSS, steps_per_execution=3)
        model.fit(np.where(X > 2, np.nan, X), Y, 4, callbacks=[watcher], verbose=0, shuffle=False)
    run = Run(tmp_path)
    assert list(run.curve("gradients/global")) == [1, 2, 3, 4, 7, 8]
    assert list(run.curve("updates/head/kernel")) == [2, 4, 7, 8]
    assert [run.curve("optimizer/learning_rate")[step] for step in (4, 8)] == [0.25, 0.5]
    assert json.loads((tmp_path / "diagnosis.json").read_text())[0]["phase"] == "input"


@pytest.mark.full
@pytest.mark.parametrize("option", [{}, {"run_eagerly": True}])
def test_the_first_update_of_a_model_that_was_not_yet_built_is_logged(option, tmp_path):
    fit(sequential, tmp_path, epochs=1, **option)
    row, (model, _) = Run(tmp_path).rows[0], built(sequential)
    model.build((None, 5))
    change = 0.1 * row["gradients/head/kernel"]
    assert row["updates/head/kernel"] == pytest.approx(change / norm(model.weights[2]), rel=1e-4)
