"""Draws without a seed generator of the model's. test_replicas.py has them on replicas."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import toy_family  # noqa: F401 - The config then needs no second process to read its classes.
from normscope.runtime.noise import warn_of_hidden_state

NOISY = ("model._target_=toy_family.DrawingModel", "loss._target_=toy_family.DrawingLoss")
MANY = [4000]
GENERATOR = tf.random.Generator.from_seed(0)
# A draw, its mean and its standard deviation.
DRAWS = {
    "keras": (lambda: keras.random.normal(MANY, 1, 2), 1, 2),
    "normal": (lambda: tf.random.normal(MANY, 1, 2), 1, 2),
    "seeded": (lambda: tf.random.normal(MANY, seed=5), 0, 1),
    "truncated": (lambda: tf.random.truncated_normal(MANY), 0, 0.88),
    "uniform": (lambda: tf.random.uniform(MANY, 1, 3), 2, 3**-0.5),
    "integers": (lambda: tf.random.uniform(MANY, 2, 4, tf.int64), 2.5, 0.5),
    "categorical": (lambda: tf.random.categorical([[0.0, 0.0]], MANY[0])[0], 0.5, 0.5),
    "shuffle": (lambda: tf.random.shuffle(tf.range(MANY[0]) % 2), 0.5, 0.5),
    "gamma": (lambda: tf.random.gamma(MANY, [1.0, 4.0], 2.0)[:, 1], 2, 1),
    "poisson": (lambda: tf.random.poisson(MANY, [1.0, 4.0])[:, 1], 4, 2),
    "dropout": (lambda: tf.nn.dropout(tf.ones(MANY), 0.5), 1, 1),
    "generator": (lambda: GENERATOR.normal(MANY), 0, 1),
}


@pytest.fixture(scope="module")
def network():
    return harness.job().network


def traced(network, draw):
    def step(number):
        network.reseed(tf.stack([0, number]))
        with network.running({"x": tf.zeros(2)}, training=True, step=number):
            return draw()

    return tf.function(step, autograph=False).get_concrete_function(tf.constant(0))


@pytest.mark.parametrize("case", DRAWS)
def test_a_draw_follows_from_the_step_and_keeps_its_distribution(case, network, caplog):
    draw, mean, deviation = DRAWS[case]
    step = traced(network, lambda: (draw(), draw()))
    (first, second), (later, _), (again, _) = (step(tf.constant(n)) for n in (1, 2, 1))
    np.testing.assert_array_equal(again, first)
    assert not np.array_equal(later, first)
    assert np.array_equal(second, first) == (case == "seeded"), "as in TensorFlow's own graphs"
    assert (np.mean(first), np.std(first)) == pytest.approx((mean, deviation), abs=deviation / 15)
    warn_of_hidden_state(step.graph.as_graph_def())
    assert not caplog.text


@pytest.mark.parametrize(
    ("loop", "seed", "is_exact"),
    [(tf.map_fn, None, True), (tf.map_fn, 5, False), (tf.vectorized_map, None, False)],
)
def test_a_loop_draws_anew_in_each_round_and_is_exact_or_says_so(
    loop, seed, is_exact, network, caplog
):
    step = traced(network, lambda: loop(lambda x: x + tf.random.normal([], seed=seed), tf.zeros(9)))
    first, again = step(tf.constant(1)), step(tf.constant(1))
    assert len(set(first.numpy())) == 9
    assert np.array_equal(first, again) == is_exact
    warn_of_hidden_state(step.graph.as_graph_def())
    assert ("draws with RandomStandardNormal" in caplog.text) != is_exact


def test_outside_a_pass_tensorflow_draws_as_ever(network):
    traced(network, lambda: tf.random.normal([]))
    graph = tf.function(lambda: tf.random.normal([])).get_concrete_function().graph
    assert "RandomStandardNormal" in [op.type for op in graph.get_operations()]


def test_a_rematerialised_layer_gets_the_gradient_of_the_noise_that_it_drew(network):
    with keras.RematScope():
        layer = keras.layers.Lambda(lambda x: x * keras.random.normal([5]), output_shape=())

    def value_and_gradient():
        ones = tf.ones(5)
        with tf.GradientTape() as tape:
            tape.watch(ones)
            value = layer(ones)
        return value, tape.gradient(value, ones)

    np.testing.assert_array_equal(*traced(network, value_and_gradient)(tf.constant(1)))


@pytest.mark.full
def test_a_noisy_run_resumes_exactly_and_each_slice_has_noise_of_its_own(train, tmp_path):
    sliced = ("trainer.batch_size=4", "optimizer.accumulate=4", "collections.names=[kept]")
    often = ("trainer.eval_every=3", "trainer.checkpoint_every=2", "trainer.keep_checkpoints=9")
    straight = train(*NOISY, *sliced, *often, "model.batch_norm=false")
    assert set(straight.curve("kept/coin").values()) - {0, 1}
    resumed = harness.Run(shutil.copytree(straight.path, tmp_path / "resumed"))
    resumed.rewind_to(4)
    harness.assert_identical(harness.resume(resumed), straight)
