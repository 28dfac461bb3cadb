"""What `watch` gives the diagnosis to go by, against NumPy and Keras' own numbers."""

import keras
import numpy as np
import pytest

import normscope
from harness import Run
from normscope.runs.directory import RunDirectory
from normscope.runs.task import stored_task

RANDOM = np.random.default_rng(0)
BATCH, STEPS_PER_EPOCH, WEIGHT = 8, 30, 9.0
SIZE = BATCH * (STEPS_PER_EPOCH - 1) + 1  # The last batch holds one example.


@pytest.fixture(scope="module")
def rare_positives(tmp_path_factory):
    """The output is saturated and wrong, the classes are weighted, and validation is sorted."""
    x = RANDOM.normal(size=(SIZE + 800, 3)).astype("f")
    y = (np.arange(len(x)) % 10 == 9).astype("f")
    x[SIZE - 1], y[SIZE - 1] = -30, 1
    kernel = keras.initializers.Constant(30.0)
    head = keras.layers.Dense(1, "sigmoid", kernel_initializer=kernel, name="head")
    model = keras.Sequential([keras.Input([3]), head])
    model.compile(keras.optimizers.SGD(1e-6), "bce", loss_weights=[2.0], jit_compile=False)
    folder = tmp_path_factory.mktemp("rare")
    model.fit(
        x[:SIZE],
        y[:SIZE],
        BATCH,
        epochs=3,
        verbose=0,
        shuffle=False,
        class_weight={0: 1.0, 1: WEIGHT},
        validation_data=(x[SIZE:], np.sort(y[SIZE:])),
        callbacks=[normscope.watch(model, folder, every=15, logger="local")],
    )
    return Run(folder), stored_task(RunDirectory(folder))


def test_a_saturated_output_is_scored_from_its_logits_as_in_the_step(rare_positives):
    run, _ = rare_positives
    own, sampled = run.curve("losses/bce"), run.curve("losses_sampled/bce")
    assert [sampled[step] for step in (1, 15, 45)] == pytest.approx(
        [own[1], own[15], own[45]], 1e-5
    )


def test_the_constant_has_the_class_weights_in_training_only(rare_positives):
    run, task = rare_positives
    term = task.terms["bce"]
    # The weights balance the classes, so the constant is 1/2. Step 75 has one positive in eight.
    assert run.curve("losses_constant/bce")[75] == pytest.approx(np.log(2) * 2, rel=0.03)
    # With the loss's weight of 2. Class weights would give 2.5, and a fit without them 0.65.
    assert term.validation_constant == pytest.approx(2 * np.log(2), rel=0.1)
    assert term.validation_offset < 0.1
    assert term.commonest_share == pytest.approx(0.9, abs=0.02)
    assert not [tag for tag in run.tags if tag.startswith("losses_floor")]
    assert (task.inputs["input"].shape, task.output_layers) == ([3], ["model", "head"])


def test_a_short_batch_is_marked_and_the_step_before_it_is_sampled(rare_positives):
    run, task = rare_positives
    assert run.curve("losses_max_share/total") == {30: 1 / BATCH, 60: 1 / BATCH, 90: 1 / BATCH}
    assert run.curve("gradients_max_share/global") == run.curve("losses_max_share/total")
    own, sampled = run.curve("losses/bce"), run.curve("losses_sampled/bce")
    assert 30 not in sampled
    assert sampled[90] < own[90] / 100
    assert task.terms["bce"].output_shape == [BATCH, 1]
