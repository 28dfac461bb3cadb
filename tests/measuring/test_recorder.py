import keras
import numpy as np
import pytest
import tensorflow as tf

import normscope
from normscope import collect, record, scope

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)

MODES = {
    "eager": lambda function: function,
    "graph": tf.function,
    "xla": lambda function: tf.function(function, jit_compile=True),
}


@pytest.mark.parametrize("mode", MODES)
def test_every_collection_matches_numpy(mode):
    @MODES[mode]
    def run(x):
        names = ("norms", "gradients", "weights", "updates", "losses", "activations", "end_points")
        with record(*names, "mine") as found:
            for collection in ("norms", "activations", "end_points", "mine", "not_on"):
                collect(collection, "x", x)
            collect("losses", "mean", tf.reduce_mean(x))
            normscope.collect_gradients({"a": x, "b": 2 * x})
            normscope.collect_weights({"a": x})
            normscope.collect_updates({"a": x, "new": 0 * x}, {"a": 1.25 * x, "new": x})
        return found

    size = np.linalg.norm(X)
    expected = {
        "norms": {"x": np.linalg.norm(X, axis=-1)},
        "gradients": {"a": size, "b": 2 * size, "global": 5**0.5 * size},
        "weights": {"a": size, "global": size},
        "updates": {"a": 0.25, "new": 1.0},
        "losses": {"mean": X.mean()},
        **{collection: {"x": X} for collection in ("activations", "end_points", "mine")},
    }
    close = lambda found, wanted: np.testing.assert_allclose(found, wanted, rtol=1e-5)  # noqa: E731
    tf.nest.map_structure(close, run(tf.constant(X)), expected)


def test_collect_returns_its_tensor_and_adds_no_op_when_off():
    @tf.function
    def run(x):
        with record("other"):
            assert collect("norms", "x", x) is x
        return x

    ops = run.get_concrete_function(X).graph.get_operations()
    assert [op.type for op in ops] == ["Placeholder", "Identity"]


def test_record_keeps_masked_positions():
    with record("norms") as found:
        collect("norms", "x", X, mask=np.zeros((2, 3), bool))
    np.testing.assert_allclose(found["norms"]["x"], np.linalg.norm(X, axis=-1), rtol=1e-6)


def test_a_mask_of_another_shape_is_refused():
    with record("norms"), pytest.raises(ValueError, match=r"norms/x: the mask has shape \(3,\)"):
        collect("norms", "x", X, mask=np.ones(3))


def test_half_precision_norms_do_not_overflow():
    with record("norms") as found:
        collect("norms", "x", tf.fill([1, 4], np.float16(1000)))
    assert found["norms"]["x"] == 2000


def test_a_sparse_gradient_sums_its_repeated_rows():
    sparse = tf.IndexedSlices(tf.ones([2, 2]), tf.constant([1, 1]), tf.constant([3, 2]))
    with record("gradients") as found:
        normscope.collect_gradients({"table": sparse})
    np.testing.assert_allclose(list(found["gradients"].values()), 8**0.5)


def test_a_clash_is_an_error_and_scopes_avoid_it():
    with record("norms") as found:
        for tower in ("left", "right"):
            with scope(tower), scope("block"):
                collect("norms", "x", X)
        collect("norms", "x", X)
        with pytest.raises(ValueError, match="norms/x was collected twice"):
            collect("norms", "x", X)
    assert list(found["norms"]) == ["left/block/x", "right/block/x", "x"]


def test_records_nest_and_end():
    with record("norms") as outer:
        with record("norms") as inner:
            collect("norms", "both", X)
        collect("norms", "outer", X)
    collect("norms", "neither", X)
    assert (list(outer["norms"]), list(inner["norms"])) == (["both", "outer"], ["both"])


def test_collecting_inside_a_graph_loop_is_a_clear_error():
    @tf.function
    def run(x):
        with record("norms") as found:
            tf.while_loop(lambda y: y[0, 0, 0] < 9, lambda y: [collect("norms", "y", y + 1)], [x])
        return found

    with pytest.raises(RuntimeError, match=r"norms/y was collected inside a tf\.while_loop"):
        run(X)


def test_the_call_that_builds_a_layer_is_recorded_once():
    class Unbuilt(keras.Layer):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2)

        def call(self, x):
            return collect("norms", "out", self.dense(x))

    with record("norms") as found:
        out = Unbuilt()(X)
    np.testing.assert_allclose(found["norms"]["out"], np.linalg.norm(out, axis=-1), rtol=1e-6)


@pytest.mark.parametrize("size", [1e-25, 1e-13, 1.0, 1e25])
def test_the_norms_of_variables_hold_where_float32_squares_vanish_or_overflow(size):
    values = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    weights = {"odd": tf.constant(size * values), "usual": tf.constant(values)}

    @tf.function
    def norms(weights):
        with normscope.record("weights") as found:
            normscope.collect_weights(weights)
        return found["weights"]

    exact = np.linalg.norm(values.astype(float))
    found = norms(weights)
    np.testing.assert_allclose([found["odd"], found["usual"]], [size * exact, exact], 2e-6)
