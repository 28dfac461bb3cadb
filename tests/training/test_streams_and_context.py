"""`Stream`, `normscope.context()` and `generate`. test_replicas.py has them on replicas."""

import json

import numpy as np
import pytest
import tensorflow as tf

import harness
import normscope
from normscope import Stream, UserError
from normscope.commands import diagnose
from normscope.data import streams
from normscope.data.streams import StreamBatches
from toy_additions import ToyStream
from toy_family import ToySplit

TOY = "model=toy_additions"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return harness.train(tmp_path_factory.mktemp("run"), TOY, "trainer.eval_every=4")


def test_a_stream_s_batches_are_the_same_in_any_order_and_from_any_position(monkeypatch):
    monkeypatch.setattr(streams, "_KEPT_BYTES", 1)

    def new():
        return StreamBatches(ToyStream(True, None), seed=0, batch_size=4)

    straight, positions = new(), {}
    batches = {}
    for step in range(1, 31):
        batches[step], positions[step] = straight.at(step), straight.position_after(step)
    assert len({batch[0]["features"].tobytes() for batch in batches.values()}) == 30
    for step in (2, 29, 15):
        np.testing.assert_equal(straight.at(step), batches[step])
    for step in (7, 10):  # At the end of a pass, and within one.
        resumed = new()
        resumed.continue_from(step, json.loads(json.dumps(positions[step])))
        np.testing.assert_equal(resumed.at(step + 1), batches[step + 1])


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "gave no batch of 4 examples"),
        ([({"x": np.zeros(3)}, 1)], r"with x \[3\], but each entry should have 4 rows"),
        ([({"x": np.zeros(4)}, object())], "no JSON value"),
    ],
)
def test_a_stream_that_breaks_its_terms_is_told_so(items, message):
    class Broken(Stream):
        def read(self, batch_size, seed, position):
            return iter(items)

    with pytest.raises(UserError, match=message):
        StreamBatches(Broken(), seed=0, batch_size=4).at(1)


@pytest.mark.full
def test_a_stream_that_cannot_go_back_says_so_and_still_resumes(train, caplog):
    run = train(TOY, "data.restores=false", "trainer.steps=3")
    assert "cannot go back to a position" in caplog.text
    assert len(harness.resume(run, "trainer.steps=5").rows) == 5
    with pytest.raises(UserError, match="a stream has no length"):
        train(TOY, "trainer.epochs=1")


@pytest.mark.full
@pytest.mark.parametrize("restores", ["true", "false"])
def test_a_fault_in_a_stream_is_placed_and_replays(restores, train, capsys):
    run = train(TOY, f"data.restores={restores}", "data.spoilt_batch=5", exit_code=3)
    capsys.readouterr()
    assert diagnose.main([str(run.path), "--replay", "--json"]) == 0
    for findings in (capsys.readouterr().out, (run.path / "diagnosis.json").read_text()):
        found = json.loads(findings)[0]
        assert (found["phase"], found["step"], found["where"]) == ("input", 5, "features")


@pytest.mark.full
def test_a_fault_in_a_group_s_update_is_placed(train):
    run = train(TOY, "optimizer=sgd", "optimizer.groups.critic.learning_rate=1e39", exit_code=3)
    found = json.loads((run.path / "diagnosis.json").read_text())[0]
    assert (found["phase"], found["step"], found["where"]) == ("update", 3, "loss/critic/kernel")


def test_an_added_term_is_logged_and_sees_the_step_of_the_weights(run):
    weights = run.arrays("model/", step=run.state["best_step"])
    features = ToySplit(37, 3).arrays["features"]
    code = np.tanh(features @ weights["hidden/kernel"] + weights["hidden/bias"])
    metrics = run.state["metrics"]
    expected = 0.01 * run.state["best_step"] * np.mean(code**2)
    assert metrics["test/losses/code_size"] == pytest.approx(expected, rel=1e-5)
    terms = [
        v for tag, v in run.rows[1].items() if tag.startswith("losses/") and "total" not in tag
    ]
    assert len(terms) == 6
    assert run.rows[1]["losses/total"] == pytest.approx(sum(terms))
    signs = (code @ weights["head/kernel"] + weights["head/bias"])[:, 0] > 0
    assert metrics["test/plus"] == signs.sum(), "the scorer sees what `generate` gives"


def test_evaluation_draws_the_same_noise_at_any_time_and_batch_size(run):
    assert len(set(run.curve("eval/noise_mean").values())) == 1
    found = normscope.load(run.path).evaluate("trainer.batch_size=5")
    recorded = {tag: value for tag, value in run.state["metrics"].items() if tag in found}
    assert found == pytest.approx(recorded, rel=1e-5, abs=1e-6)
    assert (found["test/noise_mean"], found["test/noise_std"]) == pytest.approx((0, 1), abs=0.15)


def test_keys_differ_by_seed_step_name_and_example():
    def draws(seed, step, name):
        network = harness.job(TOY, f"seed={seed}").network
        with network.running({"x": tf.zeros(50)}, training=True, step=step):
            return normscope.context().uniform(name).numpy()

    values = np.array(
        [draws(*case) for case in [(0, 1, "a"), (1, 1, "a"), (0, 2, "a"), (0, 1, "b")]]
    )
    assert len(np.unique(values)) == 200
    np.testing.assert_array_equal(draws(0, 1, "a"), values[0])
    with pytest.raises(UserError, match="while normscope runs it"):
        normscope.context()


def test_the_context_has_the_configured_loss():
    job = harness.job(TOY)
    with job.network.running({"x": tf.zeros(1)}, training=False):
        assert normscope.context().loss is job.step.objective.loss


def test_prediction_and_export_generate_from_less_than_training_takes(run, tmp_path):
    model, features = normscope.load(run.path), ToySplit(37, 3).arrays["features"]
    signs = [prediction.values["sign"] for prediction in model.predict(features)]
    assert signs.count("plus") == run.state["metrics"]["test/plus"]
    exported = tf.saved_model.load(model.export(tmp_path / "served"))
    served = exported.serve(features=features)
    assert [sign.decode() for sign in served["sign"].numpy()] == signs
