"""What is said of a task from its examples, on data whose answer is known by construction."""

import keras
import numpy as np
import pytest

from normscope.measuring import task_statistics
from normscope.measuring.labelled import Head, Labelled
from normscope.measuring.task_probe import TaskProbe

RANDOM = np.random.default_rng(0)


def test_drift_is_near_1_for_sorted_labels_and_near_0_for_shuffled_ones():
    labels = np.eye(4)[np.arange(640) // 160]
    assert task_statistics.drift(np.split(labels, 20)) == 1
    assert task_statistics.drift(np.split(RANDOM.permutation(labels), 20)) < 0.03


def test_a_shift_is_measured_in_training_deviations():
    training = RANDOM.normal(10, 2, (4000, 3))
    shift = task_statistics.shift(training, RANDOM.normal(16, 1, (4000, 3)))
    assert (shift.offset, shift.scale) == pytest.approx((3, 0.5), rel=0.05)
    assert task_statistics.shift(training, RANDOM.normal(10, 2, (32, 3))).offset < 0.3


def test_linear_skill_is_the_explained_share_and_is_not_fooled_by_repeated_examples():
    x, noise = RANDOM.normal(size=(3000, 5)), RANDOM.normal(size=(3000, 1))
    assert task_statistics.linear_skill(x, x[:, :1] + noise) == pytest.approx(0.5, abs=0.05)
    wide = RANDOM.normal(size=(60, 100))
    assert task_statistics.linear_skill(np.tile(wide, (8, 1)), np.tile(noise[:60], (8, 1))) < 0.1


def test_a_copy_of_the_target_is_a_leak_but_a_smooth_series_is_not():
    x, y = RANDOM.normal(size=(200, 5)), RANDOM.normal(size=200)
    x[:, 3] = 1 - 2 * y
    assert task_statistics.feature_leak({"input": x}, y).feature == 3
    windows = np.sin(np.arange(200)[:, None] + np.arange(6) / 20)
    assert task_statistics.feature_leak({"input": windows[:, :5]}, windows[:, 5]) is None


def test_linear_skill_is_that_of_leaving_out_each_example_and_heeds_weights():
    x, weights = RANDOM.normal(size=(40, 2)), RANDOM.choice([1.0, 5.0], 40)
    y = x @ [[2.0], [-1.0]] + RANDOM.normal(0, 0.5, (40, 1))
    design, errors = np.c_[x, np.ones(40)], []
    for row, others in enumerate(~np.eye(40, dtype=bool)):
        roots = np.sqrt(weights[others, None])
        fitted = np.linalg.lstsq(roots * design[others], roots * y[others])[0]
        mean = np.average(y[others], axis=0, weights=weights[others])
        errors.append(weights[row] * (y[row] - [design[row] @ fitted, mean]) ** 2)
    regression, constant = np.sum(errors, axis=0).ravel()
    found = task_statistics.linear_skill(x, y, weights)
    assert found == pytest.approx(1 - regression / constant, abs=1e-3)


def test_neighbours_find_a_link_that_a_regression_misses_and_none_in_noise():
    x = RANDOM.normal(size=(500, 3))
    xor = (x[:, :1] * x[:, 1:2] > 0).astype(float)
    assert task_statistics.linear_skill(x, xor) < 0.03
    assert task_statistics.neighbour_skill(x, xor) > 0.6
    assert task_statistics.neighbour_skill(x, RANDOM.permutation(xor)) < 0.02


def test_the_commonest_share_leaves_out_what_does_not_count():
    labels = np.array([0, 2, 2, 2, np.nan])
    assert task_statistics.commonest_share("sparse", labels) == 0.75
    assert task_statistics.commonest_share("categorical", np.eye(3)[[0, 2, 2, 1]]) == 0.5
    assert task_statistics.commonest_share("binary", np.array([[1, 0], [1, 1], [1, 0]])) == 5 / 6


def clipped_cross_entropy(y, outputs):
    shares = outputs.clip(1e-7, 1 - 1e-7)
    return -np.mean(y * np.log(shares) + (1 - y) * np.log(1 - shares))


def described(y, loss):
    probe = TaskProbe()
    batch = Labelled(y, None, y.shape, lambda data, outputs: loss(data["y"], outputs), {"y": y})
    probe.add_head("own", Head("own", "other", False, "head", ()), np.zeros_like(y), batch)
    probe.add_targets("own", batch, {})
    return probe.describe(keras.Layer(), {}, []).terms["own"]


@pytest.mark.parametrize(
    ("loss", "ignores_pairing", "prefers_errors"),
    [
        (lambda y, outputs: np.mean((y - outputs) ** 2), False, False),
        (lambda y, outputs: np.mean((y[:, 0] - outputs) ** 2), True, False),
        (lambda y, outputs: -np.mean((y - outputs) ** 2), False, True),
        (lambda y, outputs: np.mean(abs(y - outputs)), False, False),
        (lambda y, outputs: np.mean(abs(y[:, 0] - outputs)), True, False),
    ],
)
@pytest.mark.parametrize("mean", [0, 900])
def test_a_users_loss_is_tried_on_made_up_outputs(mean, loss, ignores_pairing, prefers_errors):
    term = described(RANDOM.normal(mean, 1 + mean / 10, size=(16, 1)), loss)
    assert (term.ignores_pairing, term.prefers_errors) == (ignores_pairing, prefers_errors)


@pytest.mark.parametrize("first", [0, 1, 200])
def test_a_clipped_loss_ignores_the_pairing_only_if_it_broadcasts(first):
    y = first + RANDOM.integers(2, size=(16, 1)).astype(float)
    assert not described(y, clipped_cross_entropy).ignores_pairing
    assert described(y, lambda y, outputs: clipped_cross_entropy(y[:, 0], outputs)).ignores_pairing
