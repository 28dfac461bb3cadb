"""What is said of a task from its examples, on data whose answer is known by construction."""

import keras
import numpy as np
import pytest

from normscope.measuring import task_statistics
from normscope.measuring.best_constant import BestConstant, Labelled
from normscope.measuring.task_probe import Head, TaskProbe

RANDOM = np.random.default_rng(0)


def test_the_best_constant_for_classes_has_the_entropy_of_the_labels():
    labels = RANDOM.choice(3, 4000, p=[0.7, 0.2, 0.1])

    def cross_entropy(logits):
        logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
        return -logs[np.arange(len(labels)), labels].mean()

    shares = np.bincount(labels) / len(labels)
    found = BestConstant("sparse").loss_on(Labelled(labels, None, (4000, 3), cross_entropy))
    assert found == pytest.approx(-(shares * np.log(shares)).sum(), rel=1e-4)


def test_the_best_constant_for_an_absolute_error_is_the_median():
    y = RANDOM.exponential(size=(501, 1))
    batch = Labelled(y, None, y.shape, lambda outputs: abs(outputs - y).mean())
    assert BestConstant("absolute").loss_on(batch) == pytest.approx(abs(y - np.median(y)).mean())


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
    y, probe = RANDOM.normal(mean, 1 + mean / 10, size=(16, 1)), TaskProbe()
    batch = Labelled(y, None, y.shape, lambda outputs: loss(y, outputs))
    probe.add_head("own", Head("own", "other", False, "head", ()), np.zeros_like(y), batch)
    probe.add_targets("own", batch, {})
    term = probe.describe(keras.Layer(), {}, []).terms["own"]
    assert (term.ignores_pairing, term.prefers_errors) == (ignores_pairing, prefers_errors)
