"""Optimizer groups and a loss with variables, against NumPy and against runs without groups."""

import shutil

import numpy as np
import pytest

import harness
from harness import Run, assert_identical
from normscope import UserError
from normscope.runtime.arrays import read_arrays
from normscope.runtime.groups import make_groups, variables_by_terms

PLAIN_SGD = ("optimizer=sgd", "optimizer.momentum=0", "model.dropout=0")
HEAD = "optimizer.groups.head.variables=[head]"


def test_each_player_descends_its_own_terms_at_its_own_rate_from_its_own_step():
    rate = "optimizer.groups.critic.learning_rate=0.01"
    job = harness.job("model=toy_additions", *PLAIN_SGD, rate, "hardware.eager=true")
    batch, before = job.batches.at(3)[0], read_arrays(job.network.weights)
    job.step({0: batch}, 2, 0.0, recording=False)
    np.testing.assert_equal(read_arrays(job.network.weights), before)
    with job.network.running(batch, training=True, step=3):
        prediction = job.network(batch, training=True)["prediction"].numpy()
    scalars = job.step({0: batch}, 3, 0.015, recording=True).summary.scalars  # Half of the rate.
    change = {name: v - before[name] for name, v in read_arrays(job.network.weights).items()}

    kernel, bias = before["loss/critic/kernel"], before["loss/critic/bias"]
    target, mask = batch["target"], batch["mask"]
    fake, real = prediction @ kernel + bias, target @ kernel + bias
    of_critic = 2 * (target.T @ (real - 1) + prediction.T @ fake) / 16
    np.testing.assert_allclose(change["loss/critic/kernel"], -0.005 * of_critic, atol=1e-6)
    of_outputs = 2 * mask * (prediction - target) / mask.sum() + 2 * (fake - 1) * kernel.T / 16
    np.testing.assert_allclose(change["head/bias"], -0.015 * of_outputs.sum(0), atol=1e-6)
    assert scalars["optimizer/learning_rate/critic"] == pytest.approx(0.005)


@pytest.mark.full
def test_a_group_waits_for_its_start_and_the_run_resumes_exactly(train, tmp_path, caplog):
    run = train(
        "model=toy_additions",
        "trainer.checkpoint_every=2",
        "trainer.keep_checkpoints=9",
        "optimizer.ema_decay=0.5",
    )
    rates = run.curve("optimizer/learning_rate/critic")
    assert [rates[2], rates[3]] == pytest.approx([0, 0.01])
    assert min(run.curve("updates/loss/critic/kernel")) == 3
    counts = run.arrays("optimizer/")
    assert (counts["iteration"], counts["groups/critic/iteration"]) == (12, 10)
    assert "loss/critic/kernel" in run.arrays("ema/")
    for step in (2, 8):  # Before the critic starts, and in the stream's second pass.
        killed = Run(shutil.copytree(run.path, tmp_path / str(step)))
        killed.rewind_to(step)
        assert_identical(harness.resume(killed), run)
    harness.resume(run, "trainer.steps=13", "optimizer.groups.critic.learning_rate=0.5")
    assert run.curve("optimizer/learning_rate/critic")[13] == 0.5
    longer = ("trainer.steps=120", "trainer.checkpoint_every=120")
    harness.resume(run, *longer, "optimizer.groups.critic.learning_rate=0.01")
    assert "failed" not in caplog.text, "the diagnosis reads a run of several players"


def test_a_group_without_settings_changes_nothing(train):
    settings = ("optimizer.clip_global_norm=0.1", "optimizer.gradient_noise=0.1")
    grouped, plain = train(*settings, HEAD), train(*settings)
    for name, weight in plain.arrays("model/").items():
        np.testing.assert_allclose(grouped.arrays("model/")[name], weight, atol=1e-6)


def test_a_group_takes_its_own_optimizer_clipping_and_decay():
    own = ("_target_=keras.optimizers.SGD", "learning_rate=0.5", "clip_global_norm=1e-3")
    own += ("weight_decay_loss=0.2",)
    job = harness.job(HEAD, *(f"optimizer.groups.head.{setting}" for setting in own))
    before = read_arrays(job.network.weights)
    scalars = job.step(job.batches.at(1), 1, 0.002, recording=False).summary.scalars
    change = {name: v - before[name] for name, v in read_arrays(job.network.weights).items()}
    moved = np.hypot(*(np.linalg.norm(change[f"head/{name}"]) for name in ("kernel", "bias")))
    assert moved == pytest.approx(0.5 * 1e-3, rel=1e-3)
    np.testing.assert_allclose(abs(change["hidden/kernel"]), 0.002, rtol=1e-2)  # Adam's first step.
    assert scalars["losses/weight_decay"] == pytest.approx(0.1 * (before["head/kernel"] ** 2).sum())


@pytest.mark.parametrize(
    ("starts", "expected"),
    [
        (
            "[]",
            {
                "": ["head"],
                "vit/b2": ["vit/b2/a", "vit/b2/b"],
                "vit/b1": ["vit/b1/a"],
                "first": ["cls"],
            },
        ),
        (
            "['*/b2',head]",
            {"": ["head"], "vit/b2": ["vit/b2/a", "vit/b2/b"], "first": ["cls", "vit/b1/a"]},
        ),
    ],
)
def test_layer_decay_gives_each_level_a_share_of_the_next_one_s_rate(starts, expected):
    config = harness.compose("optimizer.layer_decay=0.5", f"optimizer.layer_decay_starts={starts}")
    names = ["cls", *(f"{layer}/w" for layer in ("vit/b1/a", "vit/b2/a", "vit/b2/b", "head"))]
    groups = make_groups(config.optimizer, names, names)
    assert {g.name: [v.removesuffix("/w") for v in g.variables] for g in groups} == expected
    assert [g.settings.learning_rate for g in groups] == [0.002 / 2**n for n in range(len(groups))]


def test_layer_decay_sets_the_size_of_adam_s_first_step(train):
    run = train("optimizer.layer_decay=0.1", "model.batch_norm=false", "trainer.steps=1")
    assert run.curve("optimizer/learning_rate/hidden")[1] == pytest.approx(2e-5)
    np.testing.assert_allclose(abs(run.arrays("model/")["hidden/bias"]), 2e-5, rtol=1e-2)
    np.testing.assert_allclose(abs(run.arrays("model/")["head/bias"]), 2e-3, rtol=1e-2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("a.variables=[haed]", "groups.a.variables: 'haed' matches no variable.*head"),
        ("a.variables=[head] b.variables=['*/kernel']", "head/kernel is in both .*a and .*b"),
        ("a.variables=[head] a.minimizes=[sqared]", "a.minimizes: 'sqared' matches no loss term"),
        ("a.variables=[head] a.minimizes=['*']", "leaves none for"),
        ("a.learning_rate=0.1", "optimizer.groups.a.variables is missing"),
        ("a.variables=[head] a.learning_rate=-1", "optimizer.groups.a.learning_rate is -1"),
        ("a.variables=[head] a.beta_1=2", "optimizer.groups.a.beta_1 is 2"),
        ("a.variables=[head] a.lr=2", "optimizer.groups.a.lr is not"),
        ("a.variables=[head] a.accumulate=2", "holds for the whole run"),
    ],
)
def test_mistakes_are_refused_by_name(settings, message, train, tmp_path):
    with pytest.raises(UserError, match=message):
        train(*(f"optimizer.groups.{setting}" for setting in settings.split()))
    assert not list(tmp_path.iterdir())


def test_a_loss_that_would_lose_its_variables_is_refused():
    with pytest.raises(UserError, match="Forgetful holds trainable layers or variables"):
        harness.job("loss._target_=toy_additions.Forgetful")


def test_a_model_whose_only_loss_is_its_own_add_loss_minimises_that():
    config = harness.compose()
    groups = make_groups(config.optimizer, ["head/w"], ["head/w"])
    assert variables_by_terms(groups, ["auxiliary"]) == {("auxiliary",): ["head/w"]}
