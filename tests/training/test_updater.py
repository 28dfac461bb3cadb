"""One step by hand, against NumPy."""

import keras
import numpy as np
import pytest

import harness
from normscope import UserError
from normscope.config.class_defaults import KERAS_RATES, default_rate
from normscope.runtime.arrays import read_arrays

PLAIN = ("model.batch_norm=false", "model.dropout=0")
SGD = (*PLAIN, "optimizer=sgd", "optimizer.momentum=0")
RATE = 0.1


def numpy_gradients(weights, batch):
    w = {name: value.astype(float) for name, value in weights.items()}
    inner = batch["features"] @ w["hidden/kernel"] + w["hidden/bias"]
    inner += w["embedding/embeddings"][batch["token"]]
    error = np.maximum(inner, 0) @ w["head/kernel"] + w["head/bias"] - batch["target"]
    outer = 2 * batch["mask"] * error / batch["mask"].sum()
    outer[:, 0] += 0.1 * np.sign(error[:, 0]) / len(error)
    back = outer @ w["head/kernel"].T * (inner > 0)
    return {
        "embedding/embeddings": np.eye(5)[batch["token"]].T @ back,
        "hidden/kernel": batch["features"].T @ back,
        "hidden/bias": back.sum(axis=0),
        "head/kernel": np.maximum(inner, 0).T @ outer,
        "head/bias": outer.sum(axis=0),
    }


class OneStep:
    def __init__(self, *overrides, rate=RATE):
        self.job = harness.job(*overrides)
        weights, shards = self.job.network.weights, self.job.batches.at(1)
        for name in ("hidden/bias", "head/bias"):
            weights[name].assign(np.full(weights[name].shape, 0.1))
        self.before = read_arrays(weights)
        self.gradients = numpy_gradients(self.before, shards[0])
        self.logged = self.job.step(shards, 1, rate, recording=True).summary.scalars
        self.after = read_arrays(weights)
        self.change = {name: self.after[name] - self.before[name] for name in weights}

    def assert_change(self, expected):
        for name, change in self.change.items():
            np.testing.assert_allclose(change, expected(name), atol=2e-6, err_msg=name)


def joint_norm(arrays):
    return np.sqrt(sum(np.sum(array**2) for array in arrays.values()))


@pytest.mark.parametrize(
    "extra",
    ["hardware.xla=false", "hardware.xla=true", "optimizer.accumulate=2", "optimizer.accumulate=4"],
)
def test_logged_norms_are_true_ones_and_clipping_comes_after(extra):
    step = OneStep(*SGD, "optimizer.clip_global_norm=0.01", extra)
    total, norm = joint_norm(step.gradients), np.linalg.norm
    assert total > 0.1
    step.assert_change(lambda name: -RATE * step.gradients[name] * 0.01 / total)
    expected = {"gradients/global": total, "weights/global": joint_norm(step.after)}
    for name, gradient in step.gradients.items():
        expected[f"gradients/{name}"] = norm(gradient)
        expected[f"weights/{name}"] = norm(step.after[name])
        expected[f"updates/{name}"] = norm(step.change[name]) / norm(step.before[name])
    assert {tag: step.logged[tag] for tag in expected} == pytest.approx(expected, rel=1e-4)


def test_clipping_by_variable():
    step = OneStep(*SGD, "optimizer.clip_variable_norm=0.5")
    sizes = {name: np.linalg.norm(gradient) for name, gradient in step.gradients.items()}
    assert min(sizes.values()) < 0.5 < max(sizes.values())
    step.assert_change(lambda name: -RATE * step.gradients[name] * min(1, 0.5 / sizes[name]))


@pytest.mark.parametrize("in_total", [True, False])
def test_weight_decay_is_always_logged_and_optionally_trained_on(in_total):
    step = OneStep(
        *SGD, "optimizer.weight_decay_loss=0.2", f"optimizer.weight_decay_in_total={in_total}"
    )
    decayed = {name: value for name, value in step.before.items() if "bias" not in name}
    penalty = 0.2 * joint_norm(decayed) ** 2 / 2
    task = step.logged["losses/squared"] + step.logged["losses/absolute"]
    assert step.logged["losses/weight_decay"] == pytest.approx(penalty, rel=1e-5)
    assert step.logged["losses/total"] == pytest.approx(task + in_total * penalty, rel=1e-5)
    step.assert_change(lambda n: -RATE * (step.gradients[n] + in_total * 0.2 * decayed.get(n, 0)))


def test_keras_regularisers_and_added_losses_count_once():
    step = OneStep(*SGD, "model.penalties=true", "optimizer.accumulate=2")
    w, batch = step.before, step.job.batches.at(1)[0]
    inner = batch["features"] @ w["hidden/kernel"] + w["hidden/bias"]
    activity = np.maximum(inner + w["embedding/embeddings"][batch["token"]], 0).mean()
    assert step.logged["losses/auxiliary"] == pytest.approx(0.1 * activity, rel=1e-5)
    assert step.logged["losses/weight_decay"] == pytest.approx(0.01 * (w["head/kernel"] ** 2).sum())


def test_weight_decay_in_the_gradient_spares_biases_and_is_in_no_loss():
    step = OneStep(*SGD, "optimizer.weight_decay_gradient=0.5")
    decays = {name: 0.5 * value * ("bias" not in name) for name, value in step.before.items()}
    step.assert_change(lambda name: -RATE * (step.gradients[name] + decays[name]))
    assert step.logged["losses/weight_decay"] == 0


def test_adamw_spares_biases():
    step = OneStep(
        *PLAIN, "optimizer=adamw", "optimizer.weight_decay=0.5", "optimizer.epsilon=1e-12"
    )
    step.assert_change(
        lambda n: -RATE * (np.sign(step.gradients[n]) + 0.5 * step.before[n] * ("bias" not in n))
    )


def test_any_keras_optimizer_by_target():
    step = OneStep(*PLAIN, "optimizer._target_=keras.optimizers.Lion", "optimizer.beta_1=0.8")
    assert step.job.step.updater.optimizers[""].beta_1 == 0.8
    step.assert_change(lambda name: -RATE * np.sign(step.gradients[name]))
    with pytest.raises(UserError, match="Did you mean beta_2"):
        harness.job("optimizer._target_=keras.optimizers.Lion", "+optimizer.beta2=0.8")


def test_the_ema_follows_the_weights():
    step = OneStep(*SGD, "optimizer.ema_decay=0.75")
    for name, average in read_arrays(step.job.step.updater.averages).items():
        first = step.before[name] * ("bias" not in name)  # The biases were set after it began.
        np.testing.assert_allclose(average, 0.75 * first + 0.25 * step.after[name], atol=1e-6)


def assert_truncated_normal(noise):
    assert np.abs(noise).max() <= 2.01
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.88), abs=0.05)


def test_gradient_noise_is_applied_but_not_logged():
    step = OneStep(*SGD, "optimizer.gradient_noise=0.5", "model.hidden_dim=512")
    noise = (step.change["hidden/kernel"] / -RATE - step.gradients["hidden/kernel"]) / 0.5
    assert_truncated_normal(noise)
    assert step.logged["gradients/global"] == pytest.approx(joint_norm(step.gradients), rel=1e-4)


def test_weight_noise_scales_with_the_rate_and_spares_what_is_excluded():
    step = OneStep(
        *SGD,
        "optimizer.weight_noise=200",
        "optimizer.weight_noise_exclude=head",
        "model.hidden_dim=512",
    )
    extra = {name: step.change[name] + RATE * step.gradients[name] for name in step.change}
    assert_truncated_normal(extra["hidden/kernel"] / (0.001 * 200 * RATE))
    np.testing.assert_allclose(extra["head/kernel"], 0, atol=1e-6)


@pytest.mark.parametrize("scale", [1, 1024])
def test_logged_gradients_do_not_depend_on_the_loss_scale(scale):
    step = OneStep(*SGD, "hardware.precision=mixed_float16", f"hardware.loss_scale={scale}")
    assert step.logged["optimizer/loss_scale"] == scale
    assert step.logged["gradients/global"] == pytest.approx(joint_norm(step.gradients), rel=5e-3)
    assert joint_norm(step.change) == pytest.approx(RATE * joint_norm(step.gradients), rel=5e-3)


@pytest.mark.full
def test_the_loss_scale_halves_on_overflow_and_grows_back(train):
    run = train(
        "hardware.precision=mixed_float16",
        "hardware.loss_scale=1e7",
        "hardware.loss_scale_growth_every=3",
        "trainer.steps=20",
    )
    scales = np.array(list(run.curve("optimizer/loss_scale").values()))
    skipped = np.diff([0, *run.curve("optimizer/skipped_steps").values()])
    np.testing.assert_array_equal(scales[1:] / scales[:-1] == 0.5, skipped[:-1])
    assert 2 in scales[1:] / scales[:-1]
    assert run.arrays()["optimizer/iteration"] == 20 - skipped.sum()


def optimizers_apart_from_their_rates():
    """Of options that differ in nothing else, the first."""
    options = {}
    for name in sorted(harness.config_options("optimizer")):
        settings = dict(harness.Composer().defaults({"optimizer": name})["optimizer"])
        options.setdefault(repr(settings | {"learning_rate": None}), name)
    return list(options.values())


@pytest.mark.parametrize(
    "optimizer", harness.tiered(optimizers_apart_from_their_rates(), quick=("adam", "sgd"))
)
def test_every_optimizer_learns_with_every_option_on_and_resumes_exactly(optimizer, train):
    options = (
        f"optimizer={optimizer}",
        "optimizer.learning_rate=0.03",
        "optimizer.clip_global_norm=1",
        "optimizer.clip_variable_norm=0.8",
        "optimizer.accumulate=2",
        "optimizer.weight_decay_loss=1e-4",
        "optimizer.weight_noise=0.1",
        "optimizer.gradient_noise=1e-3",
        "optimizer.ema_decay=0.5",
        "schedule=cosine",
        "schedule.warmup_steps=3",
        "collections=none",
        "trainer.steps=60",
        "trainer.eval_every=5",
        "trainer.checkpoint_every=5",
    )
    if optimizer == "learned":  # Its rule has to be trained first, and brings its own rate.
        rule = train(*harness.brief("learned_optimizer"), "trainer.steps=150", "collections=none")
        options += (f"optimizer.run={rule.path}", "optimizer.learning_rate=1")
    run = train(*options)
    errors = run.curve("eval/losses/squared")
    assert errors[60] < 0.8 * errors[5]
    rows, arrays = run.rows, run.arrays()
    run.rewind_to(50)
    harness.resume(run)
    assert run.rows == rows
    np.testing.assert_equal(run.arrays(), arrays)


@pytest.mark.parametrize(
    ("overrides", "factors"),
    [
        ("schedule=constant", [1] * 6),
        ("schedule=cosine schedule.warmup_steps=2", [0.5, 1, 1, 0.853553, 0.5, 0.146447]),
        (
            "schedule=cosine schedule.warmup_steps=0 schedule.decay_until=2 "
            "schedule.final_factor=0.2",
            [1, 0.6, 0.2, 0.2, 0.2, 0.2],
        ),
        (
            "schedule=inverse_sqrt schedule.warmup_steps=2",
            [0, 0.5, 1, 0.816497, 0.707107, 0.632456],
        ),
        ("schedule=exponential schedule.decay_steps=2", 0.5 ** (np.arange(6) / 2)),
        (
            "schedule=exponential schedule.decay_steps=2 schedule.decay_rate=0.1 "
            "schedule.staircase=true",
            [1, 1, 0.1, 0.1, 0.01, 0.01],
        ),
        ("schedule=piecewise schedule.boundaries=[2,5]", [1, 1, 0.1, 0.1, 0.1, 0.01]),
        ("schedule=range_test schedule.growth=64", [1, 2, 4, 8, 16, 32]),
    ],
)
def test_schedules_set_the_rate_that_is_applied(overrides, factors, train):
    run = train(*SGD, "optimizer.learning_rate=0.5", *overrides.split())
    rates = list(run.curve("optimizer/learning_rate").values())
    np.testing.assert_allclose(rates, 0.5 * np.array(factors), rtol=1e-5)
    previous, last = run.rows[-2:]
    moved = last["updates/head/kernel"] * previous["weights/head/kernel"]
    assert moved == pytest.approx(rates[-1] * last["gradients/head/kernel"], rel=1e-3)


def test_a_swapped_class_gets_the_rate_that_it_has_in_keras():
    for name in (*KERAS_RATES, "ScheduleFreeAdamW"):
        found = default_rate("optimizer", f"keras.optimizers.{name}")
        assert found == pytest.approx(float(getattr(keras.optimizers, name)().learning_rate))
