"""The loop, on the toy family."""

import math

import numpy as np
import pytest
import yaml

import harness
from toy_family import ToySplit


def numpy_prediction(weights, batch):
    hidden = batch["features"] @ weights["hidden/kernel"]
    hidden += weights["embedding/embeddings"][batch["token"]]
    x = (hidden - weights["norm/moving_mean"]) / np.sqrt(weights["norm/moving_variance"] + 1e-3)
    x = np.maximum(x * weights["norm/gamma"] + weights["norm/beta"], 0)
    return hidden, x @ weights["head/kernel"] + weights["head/bias"]


def numpy_error(weights, split):
    return np.abs(numpy_prediction(weights, split.arrays)[1] - split.arrays["target"]).mean()


def test_a_run_learns_and_fills_its_directory(train):
    run = train("trainer.steps=150", "trainer.log_every=50", "optimizer.learning_rate=0.02")
    losses = run.curve("losses/total")
    assert list(losses) == [1, 50, 100, 150]
    assert losses[150] < losses[1] / 2
    state = run.state
    assert (state["format"], state["status"], state["step"]) == (2, "finished", 150)
    assert state["metrics"] == {
        tag: value for tag, value in run.rows[-1].items() if tag.startswith(("eval/", "test/"))
    }
    assert {"tensorflow", "keras", "python", "normscope"} <= state["versions"].keys()
    assert state["fingerprint"] == "100-None"
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    assert (config["collections"]["every"], config["choices"]["model"]) == (50, "toy")
    assert {"model/hidden/kernel", "optimizer/hidden/kernel/velocity"} <= run.arrays().keys()


@pytest.mark.parametrize("batch_size", [5, 64])
def test_evaluation_matches_numpy_whatever_the_batch_size(train, batch_size):
    run = train(f"trainer.batch_size={batch_size}", "trainer.steps=3")
    weights, metrics, split = run.arrays("model/"), run.state["metrics"], ToySplit(21, 2)
    hidden, prediction = numpy_prediction(weights, split.arrays)
    mask = split.arrays["mask"]
    norms = np.linalg.norm(hidden, axis=-1)[mask[:, 0] > 0]
    expected = {
        "eval/norms/hidden": norms.mean(),
        "eval/norms_max/hidden": norms.max(),
        "eval/losses/squared": (mask * (prediction - split.arrays["target"]) ** 2).sum()
        / mask.sum(),
        "test/error": numpy_error(weights, ToySplit(37, 3)),
        "test/seen": 37,
        "test/distinct": 37,
    }
    assert {tag: metrics[tag] for tag in expected} == pytest.approx(expected, rel=1e-5)


def test_the_test_split_is_scored_once_with_the_best_checkpoint(train):
    # Asking for the largest error makes an early checkpoint the best.
    run = train(
        "trainer.steps=40",
        "trainer.eval_every=4",
        "trainer.checkpoint_every=5",
        "trainer.keep_checkpoints=2",
        "trainer.monitor=eval/error",
        "trainer.monitor_mode=max",
    )
    errors = run.curve("eval/error")
    best = max(errors, key=errors.get)
    assert run.state["best_step"] == best < 30
    assert list(run.checkpoints) == [best, 35, 40]
    expected = numpy_error(run.arrays("model/", best), ToySplit(37, 3))
    assert run.curve("test/error") == {40: pytest.approx(expected, rel=1e-5)}


@pytest.mark.parametrize("eval_ema", [True, False])
def test_evaluation_can_use_the_ema(train, eval_ema):
    run = train("optimizer.ema_decay=0.9", f"trainer.eval_ema={eval_ema}")
    weights = run.arrays("model/") | (run.arrays("ema/") if eval_ema else {})
    metrics = run.state["metrics"]
    assert metrics["eval/error"] == pytest.approx(numpy_error(weights, ToySplit(21, 2)), rel=1e-5)
    assert metrics["test/error"] == pytest.approx(numpy_error(weights, ToySplit(37, 3)), rel=1e-5)


def test_recording_and_evaluating_leave_the_weights_unchanged(train):
    watched = train("collections=full", "trainer.eval_every=2", "optimizer.ema_decay=0.9")
    plain = train("collections=none", "optimizer.ema_decay=0.9")
    np.testing.assert_equal(watched.arrays(), plain.arrays())
    always = {"losses", "optimizer", "eval", "test", "examples_seen"}
    assert {tag.split("/")[0] for tag in plain.tags} == always
    assert "activations_zeros/hidden" in watched.tags


def test_the_collections_group_chooses_what_is_logged_and_when(train):
    run = train(
        "collections.names=[weights,kept,gradients]",
        "collections.every=4",
        "collections.include=[weights,kept]",
        "collections.exclude=['*/norm','*/embedding*','*/bias']",
    )
    assert {tag for tag in run.tags if not tag.startswith(("eval/", "test/", "optimizer/"))} == {
        "examples_seen",
        "losses/total",
        "weights/global",
        "weights/hidden/kernel",
        "weights/head/kernel",
        "kept/units",
        "kept_max/units",
    }
    assert list(run.curve("weights/global")) == [1, 4, 6]
    assert list(run.curve("losses/total")) == [1, 2, 3, 4, 5, 6]


@pytest.mark.full
def test_every_layer_is_logged_beside_a_model_s_own_marks_when_asked(train):
    marked, every = (train(f"collections.every_layer={flag}") for flag in ("false", "true"))
    assert "norms/head" in every.tags - marked.tags
    assert every.curve("norms/hidden_1") == marked.curve("norms/hidden")


def test_steps_in_between_hold_no_collections():
    def ops(*overrides, recording=False):
        job = harness.job("collections.every=5", *overrides)
        graph = job.step.graph_def(job.batches.at(1), recording=recording)
        return sorted(node.op for node in graph.node)

    # All that they keep is the norm of the whole gradient, so that no spike is lost.
    others = ("collections=full", "collections.exclude=[gradients/global]")
    assert ops(*others) == ops("collections=none")
    assert len(ops("collections=full", recording=True)) > len(ops("collections=none"))


def test_early_stopping_counts_evaluations_without_enough_gain(train):
    run = train(
        "trainer.steps=100", "trainer.eval_every=3", "trainer.patience=2", "trainer.min_delta=9"
    )
    assert (run.state["status"], run.state["step"]) == ("finished", 9)
    assert list(run.curve("test/error")) == [9]


def test_epochs_set_the_length(train):
    assert train("trainer.epochs=1.5").state["step"] == math.ceil(1.5 * 100 / 16)


def test_a_diverged_run_says_so_and_keeps_only_finite_checkpoints(train):
    run = train(
        "optimizer=sgd",
        "optimizer.learning_rate=1e6",
        "trainer.steps=50",
        "trainer.checkpoint_every=1",
        exit_code=3,
    )
    assert run.state["status"] == "diverged"
    assert {"NaN", "Infinity"} & set(run.rows[-1].values())
    assert all(np.isfinite(array).all() for array in run.arrays().values())


def test_debug_quick_goes_through_everything_once(train):
    run = train("debug=quick")
    assert (run.state["step"], run.state["metrics"]["test/seen"]) == (2, 32)


@pytest.mark.full
def test_debug_overfit_learns_one_batch_by_heart(train):
    run = train("debug=overfit", "model.dropout=0", "model.hidden_dim=64")
    assert run.curve("losses/squared")[300] < 1e-3 < run.state["metrics"]["eval/losses/squared"]


def test_debug_eager_runs_python_at_every_step_and_gives_the_same_numbers(train, monkeypatch):
    from toy_family import MaskedSquaredError

    graphed = train("trainer.steps=10", "trainer.eval_batches=2")
    seen, original = [], MaskedSquaredError.__call__

    def spy(self, batch, outputs, training):
        seen.extend([outputs["prediction"].numpy()] * training)
        return original(self, batch, outputs, training)

    monkeypatch.setattr(MaskedSquaredError, "__call__", spy)
    harness.assert_agree(train("debug=eager"), graphed)
    assert len(seen) == 10


@pytest.mark.full
def test_debug_profile_writes_a_trace(train):
    (trace,) = (train("debug=profile").path / "tensorboard").glob("plugins/profile/*/*.xplane.pb")
    assert b"MatMul" in trace.read_bytes()


def test_a_filter_that_matches_nothing_draws_a_warning(train, caplog):
    train("collections.include=[nroms,weights,losses/squared]", "trainer.steps=1")
    assert "match nothing: nroms\n" in caplog.text
