"""`normscope.watch` on steps that people write themselves, and on what goes wrong in them."""

import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import normscope
from harness import Run, finish, start
from readers import tensorboard_events

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(320, 4)).astype("float32")
Y = (X @ RANDOM.normal(size=(4, 1))).astype("float32")


@pytest.fixture(autouse=True)
def fresh_keras():
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)


def small(final=None):
    hidden = layers.Dense(8, "tanh", name="hidden")
    return keras.Sequential([keras.Input([4]), hidden, layers.Dense(1, final, name="head")])


def fit(model, folder, x=X, y=Y, epochs=1, **watching):
    watcher = normscope.watch(model, folder, **{"logger": "local"} | watching)
    model.fit(x, y, 8, epochs, verbose=0, shuffle=False, callbacks=[watcher])
    return Run(folder)


def findings_of(run):
    return json.loads((run.path / "diagnosis.json").read_text())


def scaled_by_its_running_mean():
    mean = tf.Variable(1.0)
    return lambda y, out: (y - out) ** 2 / mean.assign_add(0.1 * ops.mean((y - out) ** 2))


def with_label_noise():
    seeds = keras.random.SeedGenerator(3)
    return lambda y, out: (y + keras.random.normal(ops.shape(y), seed=seeds) - out) ** 2


def pure():
    return lambda y, out: (y - out) ** 2


@pytest.mark.full
@pytest.mark.parametrize("make_loss", [scaled_by_its_running_mean, with_label_noise, pure])
def test_only_a_loss_without_state_is_called_outside_the_step(make_loss, tmp_path):
    watched, plain = small(), small()
    plain.set_weights(watched.get_weights())
    for model in (watched, plain):
        model.compile("sgd", make_loss())
    run = fit(watched, tmp_path)
    plain.fit(X, Y, 8, verbose=0, shuffle=False)
    np.testing.assert_equal(watched.get_weights(), plain.get_weights())
    assert any(tag.startswith("losses_constant/") for tag in run.tags) == (make_loss is pure)


@pytest.mark.full
def test_other_callbacks_may_log_anything_and_stop_a_run_that_overfits(tmp_path):
    def add_notes(epoch, logs):
        logs.update(time="12:00:01", val_f1=None, loss_names=["a", ["b"]], rate=np.float32(0.5))

    causes = {}
    for patience in (40, 99):
        model = keras.Sequential([keras.Input([40]), layers.Dense(64, "relu"), layers.Dense(1)])
        model.compile(keras.optimizers.Adam(0.003), "mse")
        noise = np.random.default_rng(1).normal(size=(128, 41)).astype("f")
        callbacks = [
            keras.callbacks.LambdaCallback(on_epoch_end=add_notes),
            keras.callbacks.EarlyStopping(patience=patience),
            normscope.watch(model, tmp_path / str(patience), logger="local", every=5),
        ]
        x, y = noise[:, 1:], 0.7 * (noise[:, 0] + noise[:, 1])
        model.fit(x, y, 32, 80, validation_split=0.25, verbose=0, callbacks=callbacks)
        run = Run(tmp_path / str(patience))
        causes[run.state["stopped_early"]] = [found["kind"] for found in findings_of(run)]
    assert {tag for tag in run.tags if tag.startswith("epoch/")} == {"epoch/loss", "epoch/rate"}
    assert causes == {True: [], False: ["overfitting"]}


class TwoLosses(keras.Model):
    """Its step returns the epoch's running means, as Keras' guides teach. It never learns."""

    def __init__(self):
        super().__init__()
        self.net = small()
        self.means = [keras.metrics.Mean(name=name) for name in ("d_loss", "g_loss")]

    def train_step(self, batch):
        x, y = batch
        with tf.GradientTape() as tape:
            errors = self.net(x) - y
            losses = ops.mean(errors**2), ops.mean(abs(errors))
        self.optimizer.apply(tape.gradient(losses, self.net.weights), self.net.weights)
        for mean, loss in zip(self.means, losses, strict=True):
            mean.update_state(loss)
        return {mean.name: mean.result() for mean in self.means}


def test_each_loss_of_a_custom_train_step_is_that_steps_own(tmp_path):
    model = TwoLosses()
    model.compile(keras.optimizers.SGD(0.0))
    run = fit(model, tmp_path, every=10)
    errors = (np.asarray(model.net(X)) - Y).reshape(40, 8)
    for row in (row for row in run.rows if "losses/total" in row):
        squared, absolute = (
            np.mean(errors[row["step"] - 1] ** 2),
            abs(errors[row["step"] - 1]).mean(),
        )
        found = [row[f"losses/{name}"] for name in ("d_loss", "g_loss", "total")]
        assert found == pytest.approx([squared, absolute, squared + absolute], rel=1e-5)
    assert list(run.curve("losses/d_loss")) == [1, 10, 20, 30, 40]


@pytest.mark.full
def test_a_gradient_spike_between_logged_steps_is_dated_and_blamed_on_its_batch(tmp_path):
    model, y = small(), Y.copy()
    y[8 * 32] = 1e5
    model.compile(keras.optimizers.Adam(0.003), "mse")
    run = fit(model, tmp_path, y=y, every=10)
    assert run.curve("gradients_max_step/global")[40] == 33
    assert run.curve("gradients_max/global")[40] > 1e3 * max(run.curve("gradients/global").values())
    spike = next(finding for finding in findings_of(run) if finding["kind"] == "gradient_spike")
    assert {(f["step"], f["cause"]) for f in (spike, findings_of(run)[0])} == {(33, "bad_example")}


@pytest.mark.full
def test_accumulated_updates_are_logged_at_every_interval(tmp_path):
    model = small()
    model.compile(keras.optimizers.SGD(0.1, gradient_accumulation_steps=8), "mse")
    run = fit(model, tmp_path, epochs=3)
    assert {25, 50, 75, 100} <= run.curve("updates/head/kernel").keys()
    assert min(run.curve("updates/head/kernel").values()) > 0


@pytest.mark.full
def test_a_second_fit_with_more_layers_keeps_the_findings_of_the_first(tmp_path):
    model = small()
    with normscope.watch(model, tmp_path, every=5, logger="local") as watcher:
        for trainable, rate in ((False, 1e-9), (True, 0.1)):
            model.get_layer("hidden").trainable = trainable
            model.compile(keras.optimizers.SGD(rate), "mse")
            model.fit(X, Y, 8, verbose=0, callbacks=[watcher])
    found = [(f["kind"], f["where"], f["cause"]) for f in findings_of(Run(tmp_path))]
    assert ("stuck", "head", "learning_rate_low") in found


class HalfUsed(keras.Model):
    def __init__(self):
        super().__init__()
        self.idle, self.head = layers.Dense(4, name="idle"), layers.Dense(1, name="head")

    def call(self, x):
        self.idle(x)
        return self.head(x)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_a_missing_gradient_counts_as_zero_and_the_filters_choose_the_tags(tmp_path):
    model = HalfUsed()
    model.compile("sgd", "mse")
    row = fit(model, tmp_path, X[:8], Y[:8], include=["gradients/idle"]).rows[0]
    chosen = {tag: value for tag, value in row.items() if not tag.startswith(("losses", "epoch"))}
    assert chosen == {
        "gradients/idle/kernel": 0,
        "gradients/idle/bias": 0,
        "dead_units/idle": 1,
        "optimizer/learning_rate": pytest.approx(0.01),
        "examples_seen": 8,
        "step": 1,
    }


@pytest.mark.full
@pytest.mark.parametrize("exclude", [[], ["gradients"]])
def test_a_root_at_zero_is_placed_in_the_backward_pass_and_told_once(exclude, tmp_path, capsys):
    tower, left, right = small(), keras.Input([4]), keras.Input([4])
    root = layers.Lambda(lambda pair: ops.sqrt((pair[0] - pair[1]) ** 2), name="distance")
    model = keras.Model([left, right], root([tower(left), tower(right)]))
    model.compile("adam", "mse")
    run = fit(model, tmp_path, [X[:32], X[:32]], np.ones(32), exclude=exclude)
    (found,) = findings_of(run)
    assert any("gradients/" in tag for tag in run.rows[0]) == (not exclude)
    keys = ("step", "phase", "where", "cause", "primary")
    assert [found[key] for key in keys] == [1, "backward", "distance", "numerics", True]
    assert capsys.readouterr().out.count("(backward) in distance") == 1


def test_a_missing_target_is_told_from_a_fault_in_the_loss(tmp_path):
    model, y = small(), Y.copy()
    y[8 * 30] = np.nan
    model.compile("adam", "mse")
    found = findings_of(fit(model, tmp_path, y=y))[0]
    assert [found[key] for key in ("step", "where", "cause")] == [31, "targets", "bad_example"]


def test_an_unreachable_output_is_told_at_the_first_step(tmp_path, capsys):
    model = small("sigmoid")
    model.compile("adam", "mse")
    says_step = keras.callbacks.Callback()
    says_step.on_train_batch_begin = lambda index, logs: print(f"<{index + 1}>")
    watcher = normscope.watch(model, tmp_path, logger="local")
    model.fit(X, Y, 32, verbose=0, callbacks=[says_step, watcher])
    out = capsys.readouterr().out
    assert out.index("Unreachable targets in head") < out.index("<2>")
    assert out.count("Unreachable targets") == 1 and "(final_activation)" in out


@pytest.mark.full
def test_norms_do_not_overflow_before_their_values_do(tmp_path):
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(8, "relu"), layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e6), loss)
    run = fit(model, tmp_path, y=np.arange(320) % 3, every=1)
    largest = max(run.curve("norms_max/output").values())
    assert 2e19 < largest < np.inf  # Its square is beyond float32.
    assert {finding["cause"] for finding in findings_of(run)} == {"learning_rate_high"}
    assert "optimizer's learning_rate from 1e+06" in findings_of(run)[0]["advice"]


class Doubling(layers.Layer):
    def call(self, x):
        normscope.collect("activations", "positive", ops.relu(x))
        return 2 * x


@pytest.mark.full
def test_marks_histograms_and_growth_over_calls_need_no_particular_names(tmp_path):
    given, cell = keras.Input([4]), Doubling(name="cell")
    x = given
    for _ in range(6):
        x = cell(x)
    model = keras.Model(given, layers.Dense(1)(x))
    model.compile(keras.optimizers.SGD(1e-5), "mse")
    run = fit(model, tmp_path, every=10, logger="tensorboard")
    zeros = run.curve("activations_zeros/positive/call_0")[1]
    assert zeros == pytest.approx(np.mean(X[:8] < 0))
    events = tensorboard_events(run).Tags()
    assert "histograms/norms/cell/call_5" in [*events["histograms"], *events["tensors"]]
    assert ("recurrent_growth", "cell") in [(f["kind"], f["where"]) for f in findings_of(run)]


def test_the_signals_of_a_first_step_match_numpy(tmp_path):
    x = RANDOM.normal(2, 3, size=(8, 5, 4)).astype("float32")
    y = RANDOM.normal(7, 2, size=(8, 5, 1)).astype("float32")
    given = keras.Input([5, 4])
    hidden = layers.Dense(6, "tanh", name="hidden")(given)
    normed = layers.BatchNormalization(name="norm")(hidden)
    attended = layers.Attention(name="attention")([normed, normed])
    model = keras.Model(given, layers.Dense(1)(attended))
    model.compile("sgd", "mse")
    kernel = model.get_layer("hidden").kernel.numpy()
    row = fit(model, tmp_path, x, y).rows[0]
    h = np.tanh(x @ kernel)
    z = (h - h.mean((0, 1))) / np.sqrt(h.var((0, 1)) + 1e-3)
    logits = z @ z.transpose(0, 2, 1)
    weights = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    moving = (h - 0.01 * h.mean((0, 1))) / np.sqrt(0.99 + 0.01 * h.var((0, 1)) + 1e-3)
    expected = {
        "inputs_rms/hidden": np.sqrt(np.mean(x**2)),
        "inputs_rms_max/hidden": np.sqrt(np.mean(x**2, (0, 1)).max()),
        "kernel_gain/hidden": np.sqrt(4 * np.mean(kernel**2)),
        "kernel_spread/hidden": np.sqrt(kernel.var(axis=1).mean() / np.mean(kernel**2)),
        "norms_spread/hidden": np.sqrt(h.var(axis=0).mean() / np.mean(h**2)),
        "saturation/hidden": np.mean(1 - h**2 < 0.04),
        "normalization_gap/norm": np.sqrt(np.mean((moving - z) ** 2)),
        "attention_logit_max/attention": abs(logits).max(),
        "attention_entropy/attention": -(weights * np.log(weights)).sum(-1).mean(),
        "losses_constant/mse": y.var(),
        "losses_sampled/mse": row["losses/total"],
    }
    assert {tag: row[tag] for tag in expected} == pytest.approx(expected, rel=2e-3)


@pytest.mark.full
def test_two_replicas_log_what_one_device_does(tmp_path):
    finish(start(tmp_path, script=__file__, env={"PYTHONPATH": ":".join(sys.path)}))
    one, two = Run(tmp_path / "one"), Run(tmp_path / "two")
    tags = ["losses/total", "gradients/global", "norms/hidden", "norms_spread/hidden"]
    geometry = [
        "rms/hidden",
        "changes/hidden",
        "effective_rank/hidden",
        "stable_rank/hidden/kernel",
    ]
    for tag in (*tags, "gradients/head/kernel", "updates/head/kernel", *geometry):
        assert two.curve(tag) == pytest.approx(one.curve(tag), rel=1e-3), tag
        assert list(two.curve(tag)) == [1, 25, 40]


if __name__ == "__main__":  # A distribution strategy needs a process of its own.
    from pathlib import Path

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for name, strategy in (("one", tf.distribute.get_strategy()), ("two", mirrored)):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            model = small()
            model.compile(keras.optimizers.SGD(0.05), "mse")
        fit(model, Path(sys.argv[1]) / name, collections=["rms", "changes", "spectra"])
