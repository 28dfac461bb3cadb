"""The gradient noise scale under `watch`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import normscope
import regression
from harness import Run, finish, start_warm

SCALE = "gradient_noise/global"
STILL = 1e-12  # A rate at which the weights stay at 0.


@pytest.fixture(autouse=True)
def fresh_keras():
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)


def watching(model, folder, every=1, collections="gradient_noise", **options):
    options |= {"logger": "local", "every": every, "collections": collections}
    return normscope.watch(model, folder, **options)


def fit(model, folder, x, y, size=64, every=1, collections="gradient_noise", **options):
    watcher = watching(model, folder, every, collections)
    model.fit(x, y, size, verbose=0, shuffle=False, callbacks=[watcher], **options)
    return Run(folder)


def loop(model, folder, batches, loss_of, wrap=tf.function, optimizer=None, **options):
    optimizer = optimizer or keras.optimizers.SGD(STILL)

    @wrap
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = loss_of(model(x, training=True), y)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    with watching(model, folder, optimizer=optimizer, **options) as watcher:
        for x, y in batches:
            watcher.step(step(tf.constant(x), tf.constant(y)))
    return Run(folder)


def squared_error(outputs, y):
    return tf.reduce_mean((outputs - y) ** 2)


class OwnStep(keras.Sequential):
    def train_step(self, data):
        x, y, weights = data
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(weights[:, None] * (self(x, training=True) - y) ** 2)
            gradients = tape.gradient(target=loss, sources=self.trainable_weights)
        self.optimizer.apply(gradients, self.trainable_weights)
        return {"loss": loss}


@pytest.mark.parametrize("kind", [keras.Sequential, OwnStep])
def test_a_linear_regression_has_its_closed_form(kind, tmp_path):
    """A weight of 2 on half of the examples, and of 0 on the others, turns b into 2b + 1."""
    model, (x, y) = kind([regression.model()]), regression.examples(60_002)
    model.compile(keras.optimizers.SGD(STILL), "mse", steps_per_execution=20)
    weights = 2 * np.random.default_rng(1).integers(2, size=len(x)).astype("float32")
    run = fit(model, tmp_path, x, y, 63, sample_weight=weights)
    assert run.rows[-1][SCALE] == pytest.approx(2 * regression.NOISE_SCALE + 1, rel=0.1)
    assert run.rows[-1]["gradient_noise/used_batch_size"] == 63


@pytest.mark.parametrize("wrap", [tf.function, lambda step: step], ids=["graph", "eager"])
def test_one_step_of_a_loop_matches_numpy_though_an_output_feeds_another(wrap, tmp_path):
    line, (x, y) = regression.model(), regression.examples(512)
    model = keras.Model(line.inputs[0], [layers.Rescaling(1.0)(line.outputs[0]), line.outputs[0]])
    run = loop(model, tmp_path, [(x, y)], lambda both, y: squared_error(sum(both) / 2, y), wrap)
    expected = regression.first_step(x, y, [slice(0, None, 2), slice(1, None, 2)])
    assert run.curve(SCALE)[1] == pytest.approx(expected, rel=1e-4)


def test_a_softmax_and_a_loss_scale_that_grows_leave_the_numbers_as_numpy_has_them(tmp_path):
    x, y = regression.examples(1024)
    labels = (y[:, 0] > 0).astype(int)
    head = layers.Dense(2, "softmax", use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input([8]), head])
    scaling = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(STILL), 8.0, 1)
    model.compile(scaling, "sparse_categorical_crossentropy")
    run = fit(model, tmp_path, x, labels, 512)
    halves = (x * (labels[:, None] - 0.5)).reshape(2, 256, 2, 8).mean(1)  # By step and half.
    noise = 512 * np.sum((halves[:, 0] - halves[:, 1]) ** 2, 1) / 4
    signal = np.sum(halves[:, 0] * halves[:, 1], 1)
    assert run.curve(SCALE)[2] == pytest.approx(noise @ [1, 8] / (signal @ [1, 8]), rel=1e-4)


def of_tokens(recurrent):
    return keras.Sequential(
        [
            keras.Input([5], dtype="int32"),
            layers.Embedding(9, 4, mask_zero=True),
            layers.GRU(4, dropout=0.2) if recurrent else layers.GlobalAveragePooling1D(),
            layers.BatchNormalization(),
            layers.Dropout(0.3),
            layers.Dense(1, "sigmoid", kernel_regularizer="l2"),
        ]
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("recurrent", "compiling"),
    [(True, {}), (False, {"jit_compile": True}), (False, {"run_eagerly": True})],
    ids=["graph", "xla", "eager"],
)
def test_measuring_changes_no_weight_and_no_other_number(recurrent, compiling, tmp_path, caplog):
    tokens = np.random.default_rng(0).integers(9, size=(16 * 4 + 1, 5))
    runs, variables = [], []
    for name, collections in {"plain": (), "measured": "gradient_noise"}.items():
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        model = of_tokens(recurrent)
        model.compile("adam", "binary_crossentropy", metrics=["accuracy"], **compiling)
        runs.append(fit(model, tmp_path / name, tokens, tokens[:, :1] % 2, 16, 1, collections))
        variables.append([variable.numpy() for variable in model.variables])
    if "jit_compile" in compiling:  # XLA fuses a step differently as soon as anything looks in.
        for measured, plain in zip(*variables, strict=True):
            np.testing.assert_allclose(measured, plain, atol=1e-7)
    else:
        np.testing.assert_equal(*variables)
        others = [{t: v for t, v in r.items() if "gradient_noise" not in t} for r in runs[1].rows]
        assert others == runs[0].rows
    assert list(runs[1].curve(SCALE)) == [1, 2, 3, 4, 5] and "noise" not in caplog.text


def test_a_resumed_fit_logs_what_a_straight_one_does(tmp_path):
    (x, y), curves = regression.examples(64 * 5), []
    for name, stages in {"straight": [(0, 3)], "resumed": [(0, 1), (1, 3)]}.items():
        model = regression.model()
        model.compile("sgd", "mse")
        for first, last in stages:
            run = fit(model, tmp_path / name, x, y, every=3, initial_epoch=first, epochs=last)
        curves.append(run.curve(SCALE))
    del curves[1][5]
    assert curves[1] == curves[0] and list(curves[0]) == [1, 3, 6, 9, 12, 15]


def test_only_steps_that_get_a_row_take_a_second_backward_pass(tmp_path):
    passes = tf.Variable(0)

    @tf.custom_gradient
    def counted(x):
        def backward(gradient):
            passes.assign_add(1)
            return gradient

        return tf.identity(x), backward

    model = keras.Sequential([regression.model(), layers.Lambda(counted, output_shape=(1,))])
    model.compile("sgd", "mse", jit_compile=False)
    run = fit(model, tmp_path, *regression.examples(64 * 12), every=5)
    assert list(run.curve(SCALE)) == [1, 5, 10, 12] and passes == 12 + 4


@pytest.mark.parametrize(
    "reason", ["add_loss", "a batch of 2", "gradient penalty", "uses weight", "again"]
)
def test_what_cannot_be_measured_is_said_once(reason, tmp_path, caplog):
    model = keras.Sequential([keras.Input([8]), layers.Dense(1)])
    if reason == "add_loss":
        model.add(layers.ActivityRegularization(0.1))
    if reason == "uses weight":
        model.add_weight((), name="weight")

    def loss_of(outputs, y):
        if reason == "again":
            outputs += tf.recompute_grad(tf.tanh)(outputs)
        if reason == "gradient penalty":
            with tf.GradientTape() as tape:
                tape.watch(inputs := tf.tile(y, [1, 8]))
                score = model(inputs)
            outputs += tf.norm(tape.gradient(score, inputs))
        return squared_error(outputs, y) + sum(model.losses) + tf.reduce_sum(model.weights[0])

    batches = [regression.examples(1 if reason == "a batch of 2" else 8)] * 3
    run = loop(model, tmp_path, batches, loss_of)
    assert SCALE not in run.tags and run.state["step"] == 3
    assert [reason in message for message in caplog.messages if "noise" in message] == [True]


ON_REPLICAS = """
import sys, keras, tensorflow as tf, normscope, regression
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    model = regression.model()
    model.compile(keras.optimizers.SGD(1e-12), "mse")
watcher = normscope.watch(model, sys.argv[1], logger="local", every=1, collections="gradient_noise")
model.fit(*regression.examples(512 * 100 + 1), 512, verbose=0, shuffle=False, callbacks=[watcher])
"""


@pytest.mark.full
def test_replicas_match_numpy_and_the_closed_form(tmp_path):
    (tmp_path / "fit.py").write_text(ON_REPLICAS)
    finish(start_warm(tmp_path / "run", script=tmp_path / "fit.py"))
    curve, (x, y) = Run(tmp_path / "run").curve(SCALE), regression.examples(512 * 100 + 1)
    expected = regression.first_step(x[:512], y[:512], [slice(256), slice(256, None)])
    assert curve[1] == pytest.approx(expected, rel=1e-4)
    assert curve[101] == pytest.approx(regression.NOISE_SCALE, rel=0.1)
