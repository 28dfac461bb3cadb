"""The gradient noise scale under `train`, and its estimator."""

import numpy as np
import pytest

import harness
import regression
from normscope.commands import diagnose
from normscope.commands import train as train_command
from normscope.config.schema import CollectionsConfig
from normscope.measuring.gradient_noise import Measurement, note_noise
from normscope.runs.batch_advice import ADVICE_TAGS, batch_advice
from normscope.runs.progress import Progress

SCALE, IS_BOUND = "gradient_noise/global", "gradient_noise/is_lower_bound"
USUAL = "collections.names=[norms,gradients,losses]"
WITH_NOISE = "collections.names=[norms,gradients,losses,gradient_noise]"


@pytest.fixture(scope="module")
def on_a_line(tmp_path_factory):
    """The rate is so low that the weights stay at 0."""
    path, (x, y) = tmp_path_factory.mktemp("line") / "line.npz", regression.examples(40_000)
    np.savez(path, x_train=x, y_train=y)
    return (
        *("model=keras", "model.factory=regression.model", f"model.folder={harness.ROOT}/tests"),
        *("data=arrays", f"data.root={path}", "data.test_fraction=0", "logger.samples=0"),
        *("data.validation_fraction=0", "optimizer=sgd", "optimizer.learning_rate=1e-12"),
        *("collections.names=[gradient_noise]", "trainer.log_every=1"),
        *("trainer.batch_size=64", "trainer.steps=600"),
    )


def smoothed(measurements):
    config = CollectionsConfig(names=[], histograms=[], every=1, include=[], exclude=[])
    progress = Progress()
    for progress.step, measurement in enumerate(measurements, 1):
        found = note_noise(config, progress, measurement, 32, is_scheduled=True)
    return found


def of_gaussian_gradients(scale, count, random):
    """Batches of 32, in ten dimensions, with tr(Sigma) = 10."""
    halves = scale**-0.5 + random.normal(size=(count, 2, 10)) / 4
    return [
        Measurement.of_shares(np.sum(pair.mean(0) ** 2), np.sum((pair / 2) ** 2), 2, 32)
        for pair in halves
    ]


def test_the_two_estimates_are_averaged_apart_and_an_overflow_is_passed_over():
    # tr(Sigma) is 32 and 96, |G|^2 is 99 and 17, and the steps weigh 1 and 8.
    pair = [Measurement(100, 1, 32), Measurement(20, 3, 32)]
    found = smoothed([*pair, Measurement(np.inf, np.nan, 32)])
    assert found[SCALE] == pytest.approx((32 + 8 * 96) / (99 + 8 * 17))
    assert found[IS_BOUND] == 0 and found["gradient_noise/suggested_batch_size"] == 4
    assert smoothed([Measurement(0, 0, 32)]) == {}
    bound = smoothed([Measurement(1, 1, 32)])
    assert bound[IS_BOUND] and bound[SCALE] < 4
    assert bound["gradient_noise/suggested_batch_size"] == bound["gradient_noise/used_batch_size"]


@pytest.mark.parametrize("count", [1, 5, 100])
def test_a_gradient_that_is_lost_in_noise_gives_a_bound_that_holds(count):
    random = np.random.default_rng(0)
    for scale in (100, 1000, np.inf):
        runs = [smoothed(of_gaussian_gradients(scale, count, random)) for _ in range(100)]
        assert all(0 < run[SCALE] < 32 * count for run in runs)
        assert sum(run[SCALE] > scale for run in runs if run[IS_BOUND]) <= 5
    assert sum(run[IS_BOUND] for run in runs) >= 95


def test_the_advice_follows_the_trade_between_steps_and_examples():
    def advice(*values):
        return batch_advice(dict(zip(ADVICE_TAGS, values, strict=True)))

    # The steps go as 1 + 224/32 = 8, 1 + 224/64 = 4.5 and 1 + 224/256 = 1.875.
    assert advice(224, 0, 256, 32).startswith(
        "The batch of 32 could be larger: the gradient noise scale is about 224 examples. "
        "Doubling the batch would save 44% of the steps, and one of 256 would save 77%."
    )
    assert "8 would take 1.78 times the steps on 22% of the examples" in advice(8, 0, 8, 64)
    assert "The batch of 100 is about right" in advice(100, 0, 128, 100)
    assert "at least 224 examples. Doubling the batch would save 44%" in advice(224, 1, 256, 32)
    assert advice(5, 1, 32, 32).startswith("It is open whether the batch of 32 is big enough")
    assert batch_advice({}) is None


@pytest.mark.parametrize(("size", "accumulate"), [(257, 1), (256, 4)])
def test_one_step_matches_numpy(size, accumulate, on_a_line):
    job = harness.job(
        *on_a_line, f"trainer.batch_size={size}", f"optimizer.accumulate={accumulate}"
    )
    shards = job.batches.at(1)
    square, variance, examples = job.step(shards, 1, 0.0, recording=True).noise
    parts = max(accumulate, 2)
    x, y = shards[0]["input"][:256], shards[0]["vector"][:256]
    expected = regression.first_step(x, y, [slice(n, None, parts) for n in range(parts)])
    assert variance * examples / (square - variance) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("accumulate", [1, 4])
def test_a_linear_regression_has_its_closed_form(accumulate, on_a_line, train, capsys):
    run = train(*on_a_line, f"optimizer.accumulate={accumulate}", "optimizer.update_every=2")
    assert run.curve(SCALE)[600] == pytest.approx(regression.NOISE_SCALE, rel=0.1)
    said = capsys.readouterr().out
    diagnose.main([str(run.path)])
    for text in (said, capsys.readouterr().out):
        assert "The batch of 128 is big enough" in text and "one of 32" in " ".join(text.split())


@pytest.mark.full
def test_replicas_give_the_closed_form_and_leave_the_run_as_it_is(on_a_line, tmp_path):
    cases = {"line": on_a_line, "plain": (USUAL,), "measured": (WITH_NOISE,)}
    runs = harness.train_all("cpu_mirrored", cases, tmp_path)
    assert runs["line"].curve(SCALE)[600] == pytest.approx(regression.NOISE_SCALE, rel=0.1)
    assert_only_adds_its_tags(runs["measured"], runs["plain"])


def assert_only_adds_its_tags(run, plain):
    np.testing.assert_equal(run.arrays(), plain.arrays())
    assert [
        {t: v for t, v in row.items() if t not in ADVICE_TAGS} for row in run.rows
    ] == plain.rows
    assert 0 < run.curve(SCALE)[6] < np.inf


SETUPS = {
    "batch_norm": ("model.penalties=true", "trainer.batch_size=15"),
    "slices": ("optimizer.accumulate=4", "loss=toy_in_batch"),
    "overflow": ("hardware.precision=mixed_float16", "hardware.loss_scale=262144"),
    "counter": ("loss._target_=toy_family.RestlessLoss", "model.penalties=true"),
    "groups": ("model=toy_additions",),
    "xla": ("hardware.xla=true",),
    "xla_slices": ("hardware.xla=true", "optimizer.accumulate=2"),
    "eager": ("hardware.eager=true",),
}


@pytest.mark.parametrize("setup", harness.tiered(SETUPS, quick=["batch_norm"]))
def test_measuring_changes_no_weight_and_no_other_number(setup, train):
    assert_only_adds_its_tags(train(*SETUPS[setup], WITH_NOISE), train(*SETUPS[setup], USUAL))


def test_a_run_that_is_stopped_between_two_measurements_goes_on_as_a_straight_one(train):
    settings = (WITH_NOISE, "trainer.steps=9", "collections.every=3")
    straight, stopped = train(*settings), train(*settings, "trainer.stop_at=4")
    resumed = harness.resume(stopped, "trainer.stop_at=null").curve(SCALE)
    del resumed[4]
    assert resumed == straight.curve(SCALE) and list(resumed) == [1, 3, 6, 9]
    forked = straight.path.with_name("forked")
    arguments = [f"fork={stopped.path}", "fork_step=4", "trainer.stop_at=null"]
    assert train_command.main([*arguments, f"hydra.run.dir={forked}"]) == 0
    assert harness.Run(forked).curve(SCALE)[9] == resumed[9]


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("trainer.batch_size=1", "batch_size is 1"),
        ("trainer.overfit_batch=true", "the same examples"),
        ("collections.exclude=[gradient_noise]", None),
    ],
)
def test_what_cannot_be_measured_is_said_once(setting, reason, caplog):
    job = harness.job(WITH_NOISE, setting)
    assert job.step(job.batches.at(1), 1, 0.0, recording=True).noise is None
    assert [reason in message for message in caplog.messages] == ([True] if reason else [])
