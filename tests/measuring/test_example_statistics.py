"""Which examples stand out, and which targets are likely wrong, from made-up outputs."""

import numpy as np
import pytest

from normscope.measuring.ranking import rows_to_rank
from normscope.measuring.spikes import JumpDetector, culprits
from normscope.measuring.wrong_labels import Answers

pytestmark = pytest.mark.plain


def named(kind, targets, outputs):
    answers = Answers(kind, from_logits=True)
    answers.add(targets, outputs)
    return set(np.flatnonzero(answers.are_wrong()).tolist())


def test_a_jump_is_noticed_once_and_noise_is_not():
    losses = 1 + 0.05 * np.random.default_rng(0).normal(size=400)
    losses[[100, 101, 102, 110]] = 30, 300, 3000, 1
    losses[300] = 20
    detector = JumpDetector()
    for step, loss in enumerate(losses):
        detector.note(step, loss, 1e4 if step == 200 else 1.0)
    assert [jump.step for jump in detector.take()] == [100, 200, 300]


def test_examples_are_blamed_only_if_they_account_for_the_jump():
    usual, batch = np.random.default_rng(0).exponential(0.1, (2, 32))
    batch[[7, 3]] = 90, 50
    assert culprits(batch, usual, height=4).tolist() == [7, 3]
    assert not len(culprits(batch, usual, height=40))
    assert not len(culprits(batch + 30, 300 * usual, height=4)), "the weights are bad for all"
    assert len(culprits(usual + 25, usual, height=25)) == 32, "the whole batch is bad"


@pytest.mark.parametrize("offset", [0, -4])
def test_the_honest_errors_of_a_noisy_or_a_rare_class_are_not_named(offset):
    random = np.random.default_rng(0)
    logits = offset + random.normal(size=3000) * (0.3 if offset else 3)
    labels = random.random(3000) < 1 / (1 + np.exp(-logits))
    assert not named("binary", labels, logits)


def test_wrong_labels_are_named_though_the_model_has_learnt_their_share():
    random = np.random.default_rng(0)
    truth = random.integers(3, size=600)
    labels = np.where(np.arange(600) < 30, (truth + 1) % 3, truth)
    logits = np.log(np.array([np.roll([0.949, 0.05, 0.001], n) for n in truth]))
    found = named("sparse", labels, logits + 0.5 * random.normal(size=(600, 3)))
    assert found <= set(range(30)) and len(found) >= 25


@pytest.mark.parametrize(
    ("classes", "wrong", "some"), [(4, 20, True), (40, 20, False), (4, 200, False)]
)
def test_small_classes_and_a_model_that_is_mostly_wrong_accuse_no_label(classes, wrong, some):
    truth = np.arange(400) % classes
    labels = np.where(np.arange(400) < wrong, (truth + 1) % classes, truth)
    logits = 6 * np.eye(classes)[truth] + np.random.default_rng(0).normal(size=(400, classes))
    assert bool(named("sparse", labels, logits)) == some


def test_wrong_amounts_are_named_and_errors_that_grow_with_the_amount_are_not():
    random = np.random.default_rng(0)
    amounts = np.exp(random.normal(size=2000))
    targets = amounts * (1 + 0.05 * random.normal(size=2000))
    assert not named("squared", targets, amounts)
    targets[:20] = -9999
    assert named("squared", targets, amounts) == set(range(20))


def test_a_large_split_is_ranked_by_a_sample():
    assert len(set(rows_to_rank(size=10**6, seen=10**5))) == 25_000
    assert sorted(rows_to_rank(size=3000, seen=3200)) == list(range(3000))
