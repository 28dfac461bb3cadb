import shutil

import numpy as np
import pytest
from scipy.special import expit

import harness
from harness import Run, brief
from normscope import UserError
from normscope.families.meta.baselines import Baselines
from normscope.families.meta.problems import Quadratic


@pytest.fixture(scope="module")
def rule(tmp_path_factory):
    settings = ("trainer.steps=2", "model.widths=[3]", "collections=none", "logger.samples=0")
    return harness.train(tmp_path_factory.mktemp("rule"), *brief("learned_optimizer"), *settings)


def test_baselines_are_adam_and_momentum_at_their_best_rate():
    data = harness.data_for("data=quadratics", "data.size=3", "data.together=2", "data.problems=4")
    batch = data.splits["test"].load(np.arange(len(data.splits["test"])), None)
    matrices, targets = batch["inputs"].astype(float), batch["targets"]
    assert matrices.shape == (4, 2, 3, 3)

    def final_loss(name, rate):
        x, first, second = batch["start"].reshape(4, 2, 3), 0, 0
        for step in range(1, 7):
            errors = np.einsum("pgij,pgj->pgi", matrices, x) - targets
            gradient = np.einsum("pgij,pgi->pgj", matrices, errors)
            first, second = 0.9 * first + gradient, 0.999 * second + 0.001 * gradient**2
            adam = 0.1 * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.999**step))
            x = x - rate * (adam if name == "adam" else first)
        return np.square(errors).sum() / 8

    for name in ("adam", "momentum"):
        best = min(final_loss(name, rate) for rate in 2.0 ** np.arange(-10, 4.5, 0.5))
        found = Baselines(Quadratic(), batch).paths(name, batch, 5, 5)[:, 5].mean()
        assert found == pytest.approx(best, rel=1e-3)


def test_small_nets_take_their_sizes_from_the_keys_and_a_file(tmp_path):
    x, y = np.zeros((40, 5), np.float32), np.arange(40) % 3
    np.savez(tmp_path / "own.npz", x_train=x, y_train=y)
    data = harness.data_for(
        *("data=small_nets", f"data.root={tmp_path / 'own.npz'}", "data.hidden=4"),
        *("data.activation=relu", "data.examples_per_step=6", "data.batches=2", "data.problems=7"),
    )
    batch = data.splits["test"].load(np.arange(len(data.splits["test"])), None)
    assert batch["start"].shape == (7, 5 * 4 + 4 + 4 * 3 + 3)
    assert batch["inputs"].shape == (7, 2, 6, 5)
    assert data.sizes()["problem"]["activation"] == "relu"


@pytest.mark.full
def test_another_model_moves_by_the_rule_and_resumes_exactly(rule, train, tmp_path):
    copy = shutil.copytree(rule.path, tmp_path / "rule")
    settings = ("optimizer=learned", f"optimizer.run={copy}", "optimizer.learning_rate=0.5")
    job = harness.job(*settings, "model.dropout=0")
    name, weights = next(iter(job.network.trainable)), rule.arrays("model/")
    cell = output = np.zeros((np.prod(job.network.trainable[name].shape), 3))
    unmeasured = job.step.measurers[False].forward_pass
    for step in (1, 2):
        shards, before = job.batches.at(step), job.network.trainable[name].numpy()
        found = job.step.gradients(unmeasured, job.devices.distribute(shards), step, 1.0)
        x = np.hstack([found.gradients[name].numpy().reshape(-1, 1), output])
        i, j, f, o = np.split(x @ weights["lstm_1/kernel"] + weights["lstm_1/bias"], 4, axis=1)
        cell = expit(f + 1) * cell + expit(i) * np.tanh(j)
        output = expit(o) * np.tanh(cell)
        wanted = 0.5 * 0.1 * (output @ weights["linear/kernel"] + weights["linear/bias"])
        job.step(shards, step, 0.5, recording=True)
        moved = job.network.trainable[name].numpy() - before
        np.testing.assert_allclose(moved.ravel(), wanted.ravel(), atol=1e-6)

    run = train(*settings, "trainer.steps=4", "trainer.checkpoint_every=2")
    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    harness.assert_identical(harness.resume(killed), run)


def test_a_wrong_run_and_a_model_that_does_not_fit_are_refused(rule, train):
    with pytest.raises(UserError, match=r"optimizer\.run is not set"):
        harness.job("optimizer=learned")
    with pytest.raises(UserError, match="a run of model=toy, but should be"):
        harness.job("optimizer=learned", f"optimizer.run={train('trainer.steps=1').path}")
    with pytest.raises(UserError, match=r"keeps 6 numbers for each .* allows 1e-06 GB"):
        harness.job(
            "optimizer=learned", f"optimizer.run={rule.path}", "optimizer.memory_gigabytes=1e-6"
        )
