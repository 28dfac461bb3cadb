"""The forms that large training steps take, forced on small ones, against the plain forms."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
from normscope.layers.fast_cpu import convolution, fusion
from normscope.layers.fast_cpu.dropout import Dropout
from normscope.layers.normalization import LayerNorm
from normscope.runtime.arrays import read_arrays
from normscope.training.fused_adam import fuse_update


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr(fusion, "FEWEST_ELEMENTS", 1)
    monkeypatch.setattr(convolution, "FEWEST_PRODUCTS", 1)
    monkeypatch.setattr(convolution, "FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(convolution, "FEWEST_FOLDED", 1)


def output_and_gradients(layer, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
    upstream = tf.random.stateless_normal(y.shape, [0, 1])
    return [y, *tape.gradient(y, [x, *(w.value for w in layer.trainable_weights)], upstream)]


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "arguments", "size", "rows", "convs"),
    [
        (convolution.Conv2D, (20, 3), (16, 12), 6, 0),
        (convolution.Conv2D, (20, 3), (8, 12), 6, 0),
        (convolution.Conv2D, (20, 7), (16, 12), 10, 0),
        (convolution.Conv2D, (20, 5), (16, 12), 8, 0),
        (convolution.Conv2D, (16, 3), (16, 12), 6, 0),
        (convolution.Conv2D, (20, 5), (15, 13), 1, 0),
        (convolution.Conv2D, (6, 3), (16, 12), 1, 0),
        (convolution.Conv2D, (6, 7, 2), (24, 14), 7, 0),
        (convolution.Conv2DTranspose, (6, 7, 2), (12, 7), 7, 0),
        (convolution.Conv2D, (1, 3), (16, 12), 0, 1),
        (convolution.Conv2D, (4, 5), (16, 12), 0, 1),
        (convolution.Conv2D, (4, 7), (16, 12), 0, 1),
        (convolution.Conv2D, (6, 3), (1, 4), 0, 0),
        (convolution.Conv2D, (6, 3, 2), (4, 13), 0, 0),
        (convolution.Conv2DTranspose, (6, 3, 2), (2, 7), 0, 0),
        (convolution.Conv2DTranspose, (6, 5, 2), (1, 4), 0, 0),
    ],
)
def test_a_rearranged_convolution_is_the_same_map(
    kind, arguments, size, rows, convs, everything_is_large, monkeypatch
):
    monkeypatch.setattr(convolution, "MANY_CHANNELS", 5)
    layer = kind(*arguments, padding="same", activation="tanh", bias_initializer="random_normal")
    x = tf.random.stateless_normal([2, *size, 5], [1, 2])
    plain = output_and_gradients(layer, x)
    traced = tf.function(output_and_gradients, autograph=False).get_concrete_function(layer, x)
    ops = [op for op in traced.graph.get_operations() if op.type.startswith("Conv2D")]
    own = [op for op in ops if op.get_attr("padding") == b"EXPLICIT"]
    assert len(own) == 3 * rows  # Each has two gradients.
    others = [op for op in ops if op not in own]
    assert [op.type for op in others].count("Conv2D") == convs
    assert layer.kernel.shape not in [op.inputs[1].shape for op in others]
    for ours, expected in zip(traced(layer, x), plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=3e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        (convolution.Conv2D, (20, 14)),
        (convolution.Conv2D, (24, 13)),
        (convolution.Conv2DTranspose, (10, 7)),
    ],
)
def test_a_strided_convolution_stays_plain_where_no_tiles_fit(kind, size, everything_is_large):
    layer, x = kind(6, 7, 2, "same"), tf.random.stateless_normal([2, *size, 5], [1, 2])
    plain = output_and_gradients(layer, x)
    traced = tf.function(output_and_gradients, autograph=False)(layer, x)
    for ours, expected in zip(traced, plain, strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: convolution.Conv2D(6, 7, 2, "same", activation="tanh"),
        lambda: LayerNorm(name="norm"),
    ],
)
def test_a_penalty_on_a_forward_mode_derivative_has_its_gradient(make, everything_is_large):
    layer = make()
    x, direction = (tf.random.stateless_normal([2, 24, 14, 5], [1, seed]) for seed in (2, 3))
    layer(x)

    def penalty_and_gradient():
        with tf.GradientTape() as tape:
            with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
                y = layer(x, training=True)
            penalty = tf.nn.l2_loss(accumulator.jvp(y))
        return penalty, tape.gradient(penalty, layer.trainable_weights[0].value)

    traced = tf.function(penalty_and_gradient, autograph=False)()
    for ours, expected in zip(traced, penalty_and_gradient(), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("model", "setting", "tolerance"),
    [
        ("vqa_recurrent", "model.dropout=0.2", 1e-3),
        # A pixel on the border may flip.
        pytest.param("depth_pose", "model.num_scales=1", 1e-2, marks=pytest.mark.full),
        pytest.param("vqa_recurrent", "optimizer.accumulate=4", 1e-3, marks=pytest.mark.full),
        pytest.param(
            "vqa_recurrent", "hardware.precision=mixed_bfloat16", 0.2, marks=pytest.mark.full
        ),
    ],
)
def test_a_fused_step_updates_like_the_plain_one(model, setting, tolerance, monkeypatch):
    def first_update(*overrides):
        job = harness.job(*harness.brief(model), "optimizer=sgd", setting, *overrides)
        before = read_arrays(job.network.trainable)
        job.step(job.batches.at(1), 1, 1.0, recording=False)
        after = read_arrays(job.network.trainable)
        return {name: after[name] - before[name] for name in before}, job

    monkeypatch.setattr(fusion, "FEWEST_ELEMENTS", 3000)
    shared, unfused = (), "hardware.eager=true"
    if "bfloat16" in setting:
        # A graph divides the pixels by multiplying, which in bfloat16 gives it other images than
        # eager ops get. So the plain step is a graph too, whose dropout masks would be Keras'.
        shared, unfused = ("model.dropout=0",), "hardware.fast_cpu_ops=false"
    (plain, _), (fused, job) = first_update(*shared, unfused), first_update(*shared)
    functions = job.step.graph_def(job.batches.at(1)).library.function
    assert sum("_XlaMustCompile" in function.attr for function in functions) >= 6
    for name, expected in plain.items():
        bound = tolerance * np.linalg.norm(expected) + 1e-5
        assert np.linalg.norm(fused[name] - expected) < bound, name


def test_hashed_dropout_drops_its_share_independently(everything_is_large):
    layer, ones = Dropout(0.3, seed=1), tf.ones([400, 500])
    first, second = (layer(ones, training=True).numpy() for _ in range(2))
    assert set(np.unique(first)) == {0, np.float32(1 / 0.7)}
    dropped, bound = first == 0, 4 / np.sqrt(first.size)
    assert dropped.mean() == pytest.approx(0.3, abs=bound)
    assert dropped.mean(axis=0).std() == pytest.approx(np.sqrt(0.21 / 400), rel=0.1)
    for other in (second == 0, *(np.roll(dropped, lag) for lag in (1, 2, 256, 500, 65536))):
        assert abs(np.corrcoef(dropped.ravel(), other.ravel())[0, 1]) < bound
    np.testing.assert_array_equal(layer(ones), ones)


@pytest.mark.parametrize("kind", [keras.optimizers.Adam, keras.optimizers.AdamW])
def test_the_fused_update_is_keras_own(kind):
    def trained(prepare):
        weight, optimizer = (
            keras.Variable(np.linspace(-1, 1, 50, dtype="f")),
            kind(0.1, 0.8, 0.9, 1e-2),
        )
        optimizer.build([weight])
        prepare(optimizer)
        for step in range(5):
            optimizer.apply([tf.random.stateless_normal([50], [step, 0])], [weight])
        return weight.numpy()

    np.testing.assert_allclose(trained(fuse_update), trained(lambda _: None), atol=1e-5)


@pytest.mark.full
def test_fast_cpu_ops_false_leaves_only_plain_ops(everything_is_large):
    def compiled_chains(setting):
        job = harness.job(*harness.brief("siamese"), f"hardware.fast_cpu_ops={setting}")
        graph = job.step.graph_def(job.batches.at(1))
        return [f for f in graph.library.function if "_XlaMustCompile" in f.attr]

    assert compiled_chains("true")
    assert not compiled_chains("false")
    # Keras' own mask, and its own convolution.
    x = tf.ones([1, 16, 16, 20])
    np.testing.assert_array_equal(
        Dropout(0.5, seed=1)(x, training=True), keras.layers.Dropout(0.5, seed=1)(x, training=True)
    )
    layer = convolution.Conv2D(20, 3, padding="same")
    traced = tf.function(output_and_gradients, autograph=False).get_concrete_function(layer, x)
    assert [op.type for op in traced.graph.get_operations()].count("Conv2D") == 1
