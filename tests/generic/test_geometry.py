"""`rms`, `changes` and `spectra` against NumPy, under `train` and `watch`."""

import importlib
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import harness
import normscope
from harness import Run
from normscope.errors import UserError, warn_once
from normscope.measuring import spectra
from normscope.measuring.excerpts import spread_rows

NAMES = ["rms", "changes", "spectra"]
ON = f"collections.names=[losses,{','.join(NAMES)}]"
CODE = """
    def make(dropout=0.5):
        return keras.Sequential([
            keras.Input([4]),
            layers.Dense(8, "tanh", name="first"),
            layers.BatchNormalization(momentum=0.5, name="norm"),
            layers.Dropout(dropout, seed=1, name="drop"),
            layers.Dense(3, name="head"),
        ])
"""
X = np.random.default_rng(0).normal(size=(96, 4)).astype("f")
Y = X[:, :3] * 2


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def effective_rank(rows):
    rows = rows.reshape(-1, rows.shape[-1]).astype(float)
    singular = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)
    shares = singular[singular > 0] / singular.sum()
    return np.exp(-np.sum(shares * np.log(shares)))


def forward(weights, x):
    """Of CODE's model, without dropout, and with the batch's own statistics."""
    kernel, bias, gamma, beta, _, _, last_kernel, last_bias = weights
    first = np.tanh(x.astype(float) @ kernel + bias)
    norm = gamma * (first - first.mean(axis=0)) / np.sqrt(first.var(axis=0) + 1e-3) + beta
    return {
        "input": x,
        "first": first,
        "norm": norm,
        "drop": norm,
        "head": norm @ last_kernel + last_bias,
    }


def assert_as_numpy(row, start, end, probe):
    before, after = forward(start, probe), forward(end, probe)
    expected = {f"changes/{name}": rms(after[name] - before[name]) for name in after}
    expected |= {f"effective_rank/{name}": effective_rank(after[name]) for name in after}
    for name, kernel in (("first", end[0]), ("head", end[6])):
        singular = np.linalg.svd(kernel, compute_uv=False)
        expected[f"spectral_norm/{name}/kernel"] = singular[0]
        expected[f"stable_rank/{name}/kernel"] = np.sum(singular**2) / singular[0] ** 2
    assert expected["changes/head"] > 1e-3
    assert {tag: row[tag] for tag in expected} == pytest.approx(expected, rel=1e-4)
    assert sum(tag.startswith("spectral_norm/") for tag in row) == 2


def watch(model, folder, **options):
    options = {"collections": NAMES, "logger": "local", "every": 3} | options
    return normscope.watch(model, folder, **options)


def geometry_of(run):
    kinds = ("changes/", "effective_rank/", "spectral_norm/", "stable_rank/")
    return {r["step"]: {t: v for t, v in r.items() if t.startswith(kinds)} for r in run.rows}


@pytest.fixture
def make(own_code, monkeypatch):
    folder = own_code(CODE)
    np.savez(folder / "data.npz", x_train=X, y_train=Y)
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module("mine").make


SETTINGS = (
    *("model=keras", "model.factory=mine.make", "data=arrays", "data.root=data.npz"),
    *("schedule=constant", "optimizer.learning_rate=0.02", "logger.samples=0"),
    *(
        "trainer.steps=6",
        "trainer.batch_size=16",
        "trainer.log_every=2",
        "trainer.checkpoint_every=2",
    ),
)


def test_train_logs_what_numpy_computes_and_trains_as_without(make, train, tmp_path, caplog):
    run, job = train(*SETTINGS, ON), harness.job(*SETTINGS)
    start, probe = job.network.model.get_weights(), job.batches.at(1)[0]["input"]
    end = [run.arrays("model/")[name] for name in job.network.weights]
    assert_as_numpy(run.rows[-1], start, end, probe)
    for name in ("input", "first", "norm"):
        assert run.rows[0][f"rms/{name}"] == pytest.approx(rms(forward(start, probe)[name]), 1e-5)
    assert "eval/rms/head" in run.tags
    assert not any(tag.startswith("norms") for tag in run.tags)

    plain = train(*SETTINGS)
    np.testing.assert_equal(run.arrays(), plain.arrays())
    assert not any(geometry_of(plain).values())
    assert not (plain.path / "probe_batch.safetensors").exists()

    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    harness.assert_identical(harness.resume(killed), run)
    fork = tmp_path / "fork"
    assert (
        harness.train_command.main([f"fork={run.path}", "fork_step=2", f"hydra.run.dir={fork}"])
        == 0
    )
    assert geometry_of(Run(fork)) == geometry_of(run)

    plain.rewind_to(4)
    late = geometry_of(harness.resume(plain, ON))[6]
    assert late == {t: v for t, v in geometry_of(run)[6].items() if not t.startswith("changes/")}
    assert "must be on from the start" in caplog.text


def test_the_probe_batch_may_span_batches_and_filters_choose_tags(make, train, caplog):
    chosen = "collections.include=[effective_rank/first,rms/head,'stable_rank/*/kernel']"
    run = train(*SETTINGS, ON, chosen, "collections.probe_examples=40", "trainer.steps=1")
    job = harness.job(*SETTINGS)
    probe = np.concatenate([job.batches.at(step)[0]["input"] for step in (1, 2, 3)])[:40]
    end = [run.arrays("model/")[name] for name in job.network.weights]
    found = geometry_of(run)[1]
    assert found.keys() == {
        "effective_rank/first",
        "stable_rank/first/kernel",
        "stable_rank/head/kernel",
    }
    assert found["effective_rank/first"] == pytest.approx(
        effective_rank(forward(end, probe)["first"]), 1e-4
    )
    assert [tag for tag in run.rows[0] if tag.startswith("rms/")] == ["rms/head"]
    assert "match nothing" not in caplog.text
    harness.resume(run, "trainer.steps=2", "collections.probe_examples=8")
    assert "is 8, but the run keeps its first 40" in caplog.text


@pytest.mark.parametrize("options", [{}, {"jit_compile": True}, {"run_eagerly": True}], ids=str)
def test_a_watched_fit_logs_what_numpy_computes_and_trains_as_without(make, tmp_path, options):
    model, plain = make(), make()
    plain.set_weights(start := model.get_weights())
    for each, callbacks in ((model, [watch(model, tmp_path / "run")]), (plain, [])):
        each.compile(keras.optimizers.Adam(0.02), "mse", **options)
        each.fit(X[:80], Y[:80], 16, shuffle=False, callbacks=callbacks, verbose=0)
    rows = Run(tmp_path / "run").rows
    assert [row["step"] for row in rows] == [1, 3, 5]
    assert_as_numpy(rows[-1], start, model.get_weights(), X[:16])
    assert rows[0]["rms/first"] == pytest.approx(rms(forward(start, X[:16])["first"]), 1e-5)
    for found, expected in zip(model.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_a_watcher_takes_a_probe_batch_of_its_own(make, tmp_path):
    model, probe = make(), 3 * X[50:].astype(float)
    start = model.get_weights()
    model.compile("adam", "mse")
    model.fit(X, Y, 16, callbacks=[watch(model, tmp_path / "run", probe=probe)], verbose=0)
    assert_as_numpy(Run(tmp_path / "run").rows[-1], start, model.get_weights(), probe)
    with pytest.raises(UserError, match=r"shapes \(96, 4\), \(5, 3\), but should be"):
        watch(model, tmp_path / "other", probe=(X, Y[:5]))
    for wrong in (Y, (X, Y)):
        with pytest.raises(UserError, match=r"\(96, 3\), but the model takes \(None, 4\)"):
            watch(model, tmp_path / "other", probe=wrong)


def test_a_fit_that_stops_early_measures_its_last_step_before_weights_are_restored(make, tmp_path):
    model, ends = make(), []
    start = model.get_weights()
    model.compile(keras.optimizers.Adam(0.02), "mse")
    callbacks = [
        keras.callbacks.EarlyStopping("loss", min_delta=100, restore_best_weights=True),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(model.get_weights())),
        watch(model, tmp_path / "run", every=5),
    ]
    model.fit(X, Y, 16, epochs=9, shuffle=False, callbacks=callbacks, verbose=0)
    np.testing.assert_equal(model.get_weights(), ends[0])
    assert_as_numpy(geometry_of(Run(tmp_path / "run"))[12], start, ends[1], X[:16])


def test_every_row_is_whole_though_an_epochs_last_execution_is_short(tmp_path):
    model = keras.Sequential([keras.Input([4]), layers.Dense(3, name="head")])
    model.compile("sgd", "mse", steps_per_execution=3)
    watcher = watch(model, tmp_path, every=30, collections="geometry")
    model.fit(X, Y, 24, epochs=9, callbacks=[watcher], verbose=0)
    for tag in ("rms/head", "changes/head", "gradient_noise/global"):
        assert list(Run(tmp_path).curve(tag)) == [3, 31, 36]


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_the_padding_of_a_recurrent_layers_sequence_is_left_out(tmp_path):
    ids = np.array([[3, 1, 0, 0], [2, 0, 0, 0], [4, 5, 6, 1], [8, 7, 0, 0]])
    table, inputs = layers.Embedding(9, 3, mask_zero=True), keras.Input([4])
    rnn = layers.SimpleRNN(3, return_sequences=True, return_state=True, name="r")
    both = layers.Bidirectional(rnn, name="both")
    model = keras.Model(inputs, layers.Dense(1)(both(table(inputs))[0]))

    def without_padding():
        each = [both(table(row[row > 0][None])) for row in ids]
        sequence = np.concatenate([outputs[0][0] for outputs in each])
        return {
            "both/0": sequence,
            "both/1": np.concatenate([outputs[1] for outputs in each]),
            "both/forward_r/0": sequence[:, :3],
            "both/backward_r/0": sequence[:, 3:],
        }

    before = without_padding()
    model.compile("sgd", "mse")
    model.fit(ids, np.ones((4, 4, 1)), callbacks=[watch(model, tmp_path)], verbose=0)
    row = Run(tmp_path).rows[0]
    for name, after in without_padding().items():
        assert row[f"rms/{name}"] == pytest.approx(rms(before[name]), 1e-4)
        assert row[f"changes/{name}"] == pytest.approx(rms(after - before[name]), 1e-4)
        assert row[f"effective_rank/{name}"] == pytest.approx(effective_rank(after), 1e-4)


def test_a_watched_fit_resumes_with_its_probe_batch_under_other_layer_names(tmp_path):
    def make():
        model = keras.Sequential([keras.Input([4]), layers.Dense(8), layers.Dense(3)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        return model

    model, again = make(), make()
    name, start = model.layers[0].name, model.get_weights()
    model.fit(X, Y, 16, shuffle=False, callbacks=[watch(model, tmp_path)], verbose=0)
    again.set_weights(model.get_weights())
    resumed = {"initial_epoch": 1, "epochs": 2, "callbacks": [watch(again, tmp_path)]}
    again.fit(X[::-1], Y[::-1], 16, verbose=0, **resumed)
    kernel, bias = (now - then for now, then in zip(again.get_weights()[:2], start, strict=False))
    assert Run(tmp_path).curve(f"changes/{name}")[12] == pytest.approx(
        rms(X[:16] @ kernel + bias), 1e-4
    )


def test_a_loop_that_calls_parts_with_masks_and_a_batch_norm_held_in_evaluation(tmp_path):
    class Parts(keras.Model):
        def __init__(self):
            super().__init__()
            self.table = layers.Embedding(9, 6, mask_zero=True, name="table")
            self.attention = layers.MultiHeadAttention(2, 4, name="attention")
            self.norm = layers.BatchNormalization(name="norm")

    model, optimizer = Parts(), keras.optimizers.SGD(0.5)
    ids, causal = (
        np.array([[3, 1, 0], [2, 0, 0], [4, 5, 6], [8, 7, 0]]),
        np.tril(np.ones((1, 3, 3), bool)),
    )

    def run(ids):
        words = model.table(ids)
        return model.norm(
            model.attention(words, words, attention_mask=tf.constant(causal)), training=False
        )

    @tf.function(input_signature=[tf.TensorSpec([None, 3], tf.int64)])
    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((run(ids) - 1) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    first_output, words = run(ids).numpy(), model.table(ids)
    attended = model.attention(words, words, attention_mask=causal)
    with watch(model, tmp_path, optimizer=optimizer) as watcher:
        for _ in range(4):
            watcher.step(step(ids))
    rows, real = Run(tmp_path).rows, ids != 0
    assert rows[0]["rms/table"] == pytest.approx(rms(words.numpy()[real]), 1e-5)
    table, query = model.table(ids).numpy()[real], model.attention.query_dense.kernel.numpy()
    attention = model.attention(words, words, attention_mask=causal)
    expected = {
        "step": 4,
        "changes/table": rms(table - words.numpy()[real]),
        "effective_rank/table": effective_rank(table),
        "changes/attention": rms((attention - attended).numpy()[real]),
        "effective_rank/attention": effective_rank(attention.numpy()[real]),
        "changes/norm": rms((model.norm(attended).numpy() - first_output)[real]),
        "spectral_norm/attention/query/kernel": np.linalg.norm(query.reshape(6, 8), 2),
    }
    assert {tag: rows[-1][tag] for tag in expected} == pytest.approx(expected, rel=1e-4)
    assert "spectral_norm/attention/query/bias" not in rows[-1]


def test_a_model_that_counts_its_calls_gets_no_further_pass(tmp_path, caplog):
    calls = tf.Variable(0.0, trainable=False)

    class Counting(layers.Layer):
        def call(self, x):
            calls.assign_add(1.0)
            return x

    model = keras.Sequential([keras.Input([4]), layers.Dense(3, name="head"), Counting()])
    model.compile("sgd", "mse")
    model.fit(
        tf.data.Dataset.from_tensors((X, Y)).repeat(4),
        shuffle=False,
        callbacks=[watch(model, tmp_path)],
        verbose=0,
    )
    assert calls.numpy() == 4
    assert "It gets no `changes`" in caplog.text
    assert geometry_of(Run(tmp_path))[4].keys() == {
        "spectral_norm/head/kernel",
        "stable_rank/head/kernel",
    }


def test_a_mistyped_collection_is_refused():
    with pytest.raises(UserError, match="Did you mean geometry"):
        normscope.watch(collections="geometri")
    with pytest.raises(UserError, match="a part of spectra"):
        harness.compose("collections.names=[spectra,effective_rank]")


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("gradient_norms", "gradient_noise"),
        ("effective_rank", "spectra"),
        ("geometry", "collections=geometry"),
    ],
)
def test_a_users_own_collection_may_be_named_much_like_these(name, meant, caplog):
    warn_once.cache_clear()
    assert harness.compose(f"collections.names=[{name}]").collections.names == [name]
    assert f"Did you mean {meant}?" in caplog.text


@pytest.mark.parametrize("shape", [(1, 5, 1), (3, 7, 4), (1, 300, 500)])
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_spectral_norms_are_those_of_a_decomposition(shape, scale):
    matrices = (scale * np.random.default_rng(0).normal(size=shape)).astype("f")
    singular = np.linalg.svd(matrices.astype(float), compute_uv=False)
    expected = singular.max(), np.sum(singular**2) / singular.max() ** 2
    assert spectra.spectral_norm_and_stable_rank(matrices) == pytest.approx(expected, 1e-6, 0)
    assert spectra.spectral_norm_and_stable_rank(0 * matrices) == (0, 0)


def test_effective_rank_counts_equal_directions_and_not_rounding():
    random = np.random.default_rng(0)
    directions = np.linalg.qr(random.normal(size=(40, 3)))[0].T
    rows = (np.concatenate([directions, -directions] * 20) + 5).astype("f")
    assert spectra.effective_rank(rows, 5e-7) == pytest.approx(3, abs=1e-4)
    rounded = 5 + 5e-7 * random.integers(0, 2, (120, 40))
    assert spectra.effective_rank(rounded, 5e-7) == 0
    assert np.isnan(spectra.effective_rank(rows * np.nan, 5e-7))


def test_the_rows_of_a_large_activation_come_from_all_examples_and_positions():
    rows = spread_rows(tf.constant(64 * 100), 640).numpy()
    assert len(set(rows)) == 640
    assert set(np.bincount(rows // 100)) == {10}
    assert len(set(rows % 10)) == 10
    assert spread_rows(tf.constant(7), 640).numpy().tolist() == list(range(7))
