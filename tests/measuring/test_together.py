from functools import partial
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
from normscope.measuring import together
from normscope.measuring.aggregates import aggregate, packed, summarize, unpacked
from normscope.measuring.measurer import Measurer
from normscope.measuring.taps import Taps
from normscope.measuring.variables import norms_by_name, update_ratios


class Mixing(keras.Layer):
    def call(self, x):
        return keras.ops.softmax(x @ keras.ops.swapaxes(x, 1, 2)) @ x


def op_types(function):
    graph = function.graph.as_graph_def()
    return [
        *(node.op for node in graph.node),
        *(n.op for f in graph.library.function for n in f.node_def),
    ]


@pytest.mark.parametrize("xla", [False, True])
def test_stacked_layers_log_what_single_ones_do_with_fewer_ops(monkeypatch, xla):
    monkeypatch.setattr(together, "FEWEST_STACKED", 3)
    layers = []
    for index in range(4):
        dense = keras.layers.Dense(80, "tanh", bias_initializer="normal", name=f"dense{index}")
        layers += [dense, keras.layers.BatchNormalization(), Mixing()]
    model = keras.Sequential([keras.Input([5, 80]), *layers])
    x = np.random.default_rng(0).normal(size=(6, 5, 80)).astype(np.float32)
    config = harness.compose("collections.histograms=[norms,weights]").collections
    measured = SimpleNamespace(marks_norms=False, takes_batch=False, taps=Taps(model))

    def measure(inputs):
        measurer = Measurer(config, measured, signals=True)
        with measurer.forward_pass() as aggregates:
            model(inputs)
        weights = {w.path: w.value.value() for w in model.trainable_weights}
        changed = {name: tf.nn.relu(weight) for name, weight in weights.items()}
        scalars, histograms = measurer.variables(changed, weights, weights, changed)
        return scalars, packed(aggregates() | histograms)

    traced = tf.function(measure, autograph=False, jit_compile=xla).get_concrete_function(x)
    (scalars, aggregates), (single_scalars, single_aggregates) = traced(x), measure(tf.constant(x))
    stacked, single = summarize(unpacked(aggregates)), summarize(unpacked(single_aggregates))
    assert stacked.scalars | {tag: float(value) for tag, value in scalars.items()} == pytest.approx(
        single.scalars | {tag: float(value) for tag, value in single_scalars.items()}, rel=1e-4
    )
    kinds = {tag.split("/")[0] for tag in [*stacked.scalars, *scalars]}
    assert kinds >= {"attention_ahead", "normalization_gap", "saturation", "dead_units"}
    for tag, histogram in single.histograms.items():
        np.testing.assert_array_equal(stacked.histograms[tag].counts, histogram.counts)
    norms = np.linalg.norm(model.layers[0](x), axis=-1)
    assert stacked.scalars["norms/dense0"] == pytest.approx(norms.mean())
    ops = op_types(traced)
    assert ops.count("Xlogy") == 2  # That of the stack, and the unused one that it was made from.
    assert not [op for op in ops if "While" in op]  # What an op that cannot be mapped becomes.


def test_a_stack_puts_the_values_beside_each_edge_into_the_same_bins():
    edges = np.float32(np.outer(2.0 ** np.arange(-60, 60), 1 + np.arange(16) / 16)).ravel()
    odd = np.float32([0, 1e-45, 3e38, np.nan, np.inf])
    values = tf.constant(np.concatenate([edges, np.nextafter(edges, 0), -edges, odd]))
    calls = [partial(aggregate, values, with_bins=True)] * together.FEWEST_STACKED
    stacked = tf.function(lambda: together.together(calls)[-1], autograph=False)
    np.testing.assert_array_equal(stacked().sums, calls[0]().sums)
    # Beside a GPU, TensorFlow would copy these to the host.
    made = [t for op in stacked.get_concrete_function().graph.get_operations() for t in op.outputs]
    assert not [t for t in made if t.dtype == tf.int32 and t.shape.num_elements() > 100]


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_norms_keep_their_names_and_range_whether_stacked_single_or_large(scale):
    shapes = [(3,), (600, 500), *[(2, 4)] * together.FEWEST_STACKED, (), (200, 100)]
    random = np.random.default_rng(0)
    before, after = (
        {f"v{n}": np.float32(scale * random.normal(size=shape)) for n, shape in enumerate(shapes)}
        for _ in range(2)
    )
    both = tf.function(lambda a, b: (norms_by_name(a), update_ratios(a, b)), autograph=False)
    norms, ratios = both(*tf.nest.map_structure(tf.constant, (before, after)))
    for name, values in before.items():
        norm = np.linalg.norm(np.float64(values))
        assert float(norms[name]) == pytest.approx(norm, rel=1e-5, abs=0)
        change = np.linalg.norm(np.float64(after[name] - values))
        assert float(ratios[name]) == pytest.approx(change / norm, rel=1e-5)
