"""Muon against NumPy's singular value decomposition, and its search for the output layers."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
from normscope.errors import UserError
from normscope.measuring.naming import named_weights
from normscope.runtime.arrays import read_arrays
from normscope.runtime.groups import Group
from normscope.runtime.wiring import Wiring
from normscope.training.muon import Muon
from normscope.training.optimizers import can_update_by_row

layers = keras.layers


def conv(kernel):
    """As PyTorch holds it: [out, in, *window], or for a transposed one [in, out, *window]."""
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def depthwise(kernel):
    """[in * multiple, 1, *window]."""
    return conv(kernel.reshape(*kernel.shape[:-2], 1, -1))


def einsum(equation, output_shape):
    return layers.EinsumDense(equation, output_shape)


class AfterDepthwiseConv(layers.Dense):
    """Its name says nothing about its kernel."""


# A layer, its input's shape, and its kernel as the stack of PyTorch weights that it stands for.
KERNELS = {
    "tall": (lambda: layers.Dense(5), [12], lambda k: [k.T]),
    "wide": (lambda: layers.Dense(9), [4], lambda k: [k.T]),
    "own class": (lambda: AfterDepthwiseConv(9), [4], lambda k: [k.T]),
    "conv1d": (lambda: layers.Conv1D(4, 9), [9, 2], lambda k: [conv(k)]),
    "conv2d": (lambda: layers.Conv2D(32, 7), [7, 7, 3], lambda k: [conv(k)]),
    "conv3d": (lambda: layers.Conv3D(4, 3), [3, 3, 3, 2], lambda k: [conv(k)]),
    "widening": (lambda: layers.Conv2D(40, 2), [2, 2, 1], lambda k: [conv(k)]),
    "grouped": (lambda: layers.Conv2D(4, 3, groups=2), [3, 3, 6], lambda k: [conv(k)]),
    "transposed": (lambda: layers.Conv2DTranspose(8, 4), [2, 2, 3], lambda k: [conv(k)]),
    "depthwise": (lambda: layers.DepthwiseConv2D(3), [3, 3, 4], lambda k: [depthwise(k)]),
    "multiples": (
        lambda: layers.DepthwiseConv1D(3, depth_multiplier=2),
        [3, 8],
        lambda k: [depthwise(k)],
    ),
    "separable": (lambda: layers.SeparableConv2D(4, 5), [5, 5, 2], lambda k: [depthwise(k)]),
    "query": (lambda: einsum("ab,bhk->ahk", [4, 8]), [3], lambda k: [k.reshape(3, 32).T]),
    "output": (lambda: einsum("ahk,hkd->ad", [3]), [4, 8], lambda k: [k.reshape(32, 3).T]),
    "units first": (lambda: einsum("...b,hkb->...hk", [2, 3]), [8], lambda k: [k.reshape(6, 8)]),
    "experts": (lambda: einsum("aeb,bde->aed", [2, 5]), [2, 3], lambda k: list(k.T)),
}


def by_svd(matrix, steps):
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(steps):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def trained(optimizer, name, gradients):
    weight = keras.Variable(np.zeros(gradients.shape[1:], "f"), name=name)
    optimizer.build([weight])
    for gradient in gradients:
        optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
    return weight.numpy()


def gradients_of(shape):
    return np.random.default_rng(0).normal(size=(4, *shape)).astype("f")


@pytest.mark.parametrize(
    ("case", "gain", "steps"), [*((case, 0.25, 3) for case in KERNELS), ("tall", 0.6, 5)]
)
def test_a_kernel_follows_its_orthogonalised_nesterov_momentum(case, gain, steps):
    make, input_shape, in_pytorch = KERNELS[case]
    layer = make()
    layer.build((None, *input_shape))
    kernel = layer.weights[0]
    kernel.assign(np.zeros(kernel.shape))
    name, gradients = f"layer/{kernel.name}", gradients_of(kernel.shape)
    optimizer = Muon(learning_rate=0.1, beta_1=0.8, gain=gain, orthogonal_steps=steps)
    optimizer.build([kernel])
    network = SimpleNamespace(trainable={name: kernel}, layer_of=lambda name: layer)
    network.wiring = SimpleNamespace(last={})
    optimizer.choose_kernels(SimpleNamespace(key="", variables=[name]), network)
    expected, momentum = 0, 0
    for gradient in gradients:
        optimizer.apply([keras.ops.convert_to_tensor(gradient)], [kernel])
        # The reference's rule is `weight.view(len(weight), -1)`.
        matrices = np.array([w.reshape(len(w), -1) for w in in_pytorch(gradient)], float)
        momentum = 0.8 * momentum + 0.2 * matrices
        direction = np.array([by_svd(m, steps) for m in 0.8 * momentum + 0.2 * matrices])
        expected -= 0.1 * gain * max(matrices.shape[1:]) ** 0.5 * direction
    found = np.reshape(in_pytorch(kernel.numpy()), expected.shape)
    np.testing.assert_allclose(found, expected, atol=1e-4)


class Tied(keras.Layer):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding

    def call(self, x):
        return tf.matmul(x, self.embedding.embeddings, transpose_b=True)


class OwnKernel(keras.Layer):
    def __init__(self):
        super().__init__(name="own")
        self.head, self.kernel = dense("head"), self.add_weight((4, 4), name="kernel")

    @tf.function(autograph=False)
    def call(self, x):
        hidden = self.head(x)
        return tf.reshape(hidden @ self.kernel, tf.shape(hidden))


def dense(name, **options):
    return layers.Dense(4, name=name, **options)


def wrapped(x):
    inner = keras.Sequential([dense("a"), dense("b", activation="softmax")], name="inner")
    return keras.ops.mean(layers.TimeDistributed(inner, name="each")(dense("head")(x)), axis=1) * 2


def two_outputs(x):
    shared = dense("shared")(x)
    return [dense("a")(shared), layers.LayerNormalization()(layers.Conv1D(2, 1, name="b")(shared))]


def attending(x):
    x = dense("first")(x)
    return dense("last")(x + layers.MultiHeadAttention(2, 3)(x, x))


def from_noise(x):
    noise = layers.Lambda(lambda x: tf.random.normal(tf.shape(x)), output_shape=(3, 4))(x)
    return dense("last")(dense("first")(noise))


def tied(x):
    embedding = layers.Embedding(5, 4, name="words")
    return Tied(embedding)(dense("hidden")(embedding(keras.ops.argmax(x, axis=-1))))


@pytest.mark.parametrize(
    ("connect", "expected"),
    [
        (wrapped, {"each/inner/b/kernel"}),
        (two_outputs, {"a/kernel", "b/kernel"}),
        (attending, {"last/kernel"}),
        (from_noise, {"last/kernel"}),
        (tied, {"words/embeddings"}),
        (lambda x: OwnKernel()(x), {"own/kernel"}),
        (lambda x: dense("last")(layers.LSTM(4)(x)), {"last/kernel"}),
        (lambda x: dense("frozen", trainable=False)(dense("hidden")(x)), {"frozen/kernel"}),
    ],
)
def test_output_layers_are_found_by_the_graph(connect, expected):
    inputs = keras.Input([3, 4])
    model = keras.Model(inputs, connect(inputs))
    batch, weights = {"x": tf.ones([2, 3, 4])}, named_weights(model)
    wiring = Wiring(lambda: dict(enumerate(tf.nest.flatten(model(batch["x"])))), batch, weights)
    assert {n for last in wiring.last.values() for n in last if weights[n].ndim > 1} == expected


@pytest.mark.full
def test_the_output_layer_is_found_behind_inner_steps():
    network = harness.job(*harness.shallow("maml"), "optimizer=muon").network
    assert {n for n in network.wiring.last["prediction"] if "kernel" in n} == {
        "learner/head/kernel"
    }


@pytest.mark.parametrize(
    ("name", "shape", "patterns"),
    [
        ("bias", (5,), []),
        ("kernel", (7, 1), []),
        ("embeddings", (6, 4), []),
        ("kernel", (6, 4), ["kern*"]),
    ],
)
def test_all_else_takes_adam_s_step(name, shape, patterns):
    settings = {"learning_rate": 0.1, "beta_1": 0.8, "beta_2": 0.9, "epsilon": 1e-2}
    found = trained(Muon(adam_variables=patterns, **settings), name, gradients_of(shape))
    expected = trained(keras.optimizers.Adam(**settings), name, gradients_of(shape))
    np.testing.assert_array_equal(found, expected)


def test_a_kernel_without_a_gradient_stays_where_it_is():
    assert not trained(Muon(), "kernel", np.zeros((2, 4, 4), "f")).any()


@pytest.mark.full
def test_patterns_name_variables_as_the_run_does_and_a_group_may_take_another_rule():
    def first_steps(*overrides):
        job = harness.job(*overrides, "collections=none", "hardware.eager=true")
        job.step(job.batches.at(1), 1, 0.01, recording=False)
        return read_arrays(job.network.trainable)

    adam = first_steps("optimizer=adam")
    group = "+optimizer.groups.g={variables:[hidden],_target_:keras.optimizers.Adam,epsilon:1e-8}"
    rate = "optimizer.groups.g.learning_rate=0.004"
    for settings, orthogonalised in (
        ((), {"hidden/kernel"}),
        (("optimizer.adam_variables=[hidden]",), set()),
        ((group, rate), set()),
    ):
        muon = first_steps("optimizer=muon", *settings)
        assert {name for name in adam if (adam[name] != muon[name]).any()} == orthogonalised


@pytest.mark.parametrize(("name", "can"), [("muon", True), ("sgd", True), ("adafactor", False)])
def test_servers_may_cut_up_a_table_only_under_a_rule_that_keeps_rows_apart(name, can):
    assert can_update_by_row(Group("", [], harness.compose(f"optimizer={name}").optimizer)) == can


def test_a_mistyped_pattern_is_refused():
    with pytest.raises(UserError, match=r"optimizer.adam_variables: 'hiden' matches no.*hidden"):
        harness.job("optimizer=muon", "optimizer.adam_variables=[hiden]")
