import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.stats import norm

import harness
import normscope
from harness import Run
from normscope import UserError
from normscope.config.schema import VariationalConfig
from normscope.inference.draws import over_draws
from normscope.measuring.context import Context, within
from normscope.runtime.variational import Variational

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.normal(size=(32, 3)) * [1, 0.5, 0.2])
Y = np.float32(X @ [1, -2, 3] + RANDOM.normal(size=32) * 0.5**0.5)
PRIOR = 0.7
ON_THE_TOY = ("variational.variables='*kernel'", "variational.initial_sigma=0.1", "model.dropout=0")


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    """The squared error is the negative log-likelihood under noise of variance 1/2."""
    folder = tmp_path_factory.mktemp("ridge")
    np.savez(folder / "xy.npz", x_train=X, y_train=Y)
    (folder / "linear_net.py").write_text(
        "import keras\ndef make():\n"
        "    return keras.Sequential([keras.layers.Dense(1, use_bias=False, name='line')])"
    )
    return harness.train(
        folder / "run",
        *("model=keras", "model.factory=linear_net.make", f"model.folder={folder}", "data=arrays"),
        *(f"data.root={folder / 'xy.npz'}", "data.validation_fraction=0", "data.test_fraction=0"),
        *(
            "variational.variables=line",
            f"variational.prior_scales={PRIOR}",
            "variational.draws=2000",
        ),
        *("trainer.steps=3000", "trainer.batch_size=32", "trainer.log_every=3000"),
        *("optimizer.learning_rate=0.03", "variational.initial_sigma=0.1"),
    )


@pytest.mark.full
def test_a_linear_model_finds_the_ridge_solution_and_its_sigmas(regression):
    found, precision = regression.arrays("model/line/"), 2 * X.T @ X + np.eye(3) / PRIOR**2
    ridge, sigmas = np.linalg.solve(precision, 2 * X.T @ Y), np.diag(precision) ** -0.5
    assert np.abs(ridge - np.linalg.lstsq(X, Y)[0]).max() > 0.5  # So the prior matters.
    np.testing.assert_allclose(found["kernel"][:, 0], ridge, atol=0.05)
    learnt = np.logaddexp(0, found["kernel_scale"][:, 0])
    np.testing.assert_allclose(learnt, sigmas, rtol=0.12)
    assert regression.curve("sigma/line/kernel")[3000] == pytest.approx(learnt.mean(), rel=1e-4)


@pytest.mark.full
def test_predictions_come_with_the_spread_that_the_sigmas_imply(regression, tmp_path):
    model, arrays = normscope.load(regression.path), regression.arrays("model/line/")
    spreads = np.sqrt(X[:4] ** 2 @ np.logaddexp(0, arrays["kernel_scale"]) ** 2)[:, 0]
    fields = [prediction.fields for prediction in model.predict(X[:4])]
    np.testing.assert_allclose(
        [f["prediction"] for f in fields], X[:4] @ arrays["kernel"][:, 0], 1e-5
    )
    np.testing.assert_allclose([f["prediction_spread"] for f in fields], spreads, rtol=0.06)
    served = harness.exported(model, tmp_path)(input=X[:4])
    wanted = [f["prediction_spread"] for f in fields]
    np.testing.assert_allclose(np.ravel(served["prediction_spread"]), wanted, rtol=1e-4)


def test_the_sampled_divergence_from_a_mixture():
    settings = {"prior_scales": [1, 0.1], "prior_shares": [1, 3], "divergence": "sampled"}
    mean, noise = keras.Variable([0.3, -0.05]), np.float32([1, -2])
    found = Variational(VariationalConfig(**settings, initial_sigma=0.2), {"w": mean}, 1)
    w = mean.numpy() + 0.2 * noise
    prior = 0.25 * norm.pdf(w) + 0.75 * norm.pdf(w, scale=0.1)
    wanted = np.sum(norm.logpdf(w, mean.numpy(), 0.2) - np.log(prior))
    assert float(found.divergence({"w": noise})) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.full
def test_slices_draw_alike_the_term_warms_up_and_the_run_resumes(train, tmp_path):
    frozen = (*ON_THE_TOY, "trainer.freeze='*norm*'", "trainer.steps=4", "optimizer=sgd")
    scaled = ("variational.weight=3", "variational.examples=50", "variational.warmup_steps=4")
    run = train(*frozen, *scaled, "trainer.checkpoint_every=2")
    job = harness.job(*frozen)
    whole = float(job.network.variational.divergence({}))
    assert run.curve("losses/divergence")[1] == pytest.approx(whole * 3 / 50 / 4, rel=1e-4)
    sliced = train(*frozen, *scaled, "optimizer.accumulate=2")
    assert sliced.curve("losses/total") == pytest.approx(run.curve("losses/total"), rel=1e-5)
    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    harness.assert_identical(harness.resume(killed), run)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("variational.variables=haed", "'haed' matches no trained variable"),
        ("variational.weight=2", "variational.variables names nothing"),
        ("variational.variables=* variational.prior_scales=[1,2]", "divergence=sampled"),
        ("variational.variables=* model=toy_additions", "variational.examples is not set"),
    ],
)
def test_mistakes_get_one_message(overrides, message):
    with pytest.raises(UserError, match=message):
        harness.job(*overrides.split())


def test_draws_that_write_other_answers_count_as_disagreeing():
    mean = keras.Variable([0.0])
    variational = Variational(VariationalConfig(draws=400), {"w": mean}, 1)

    def predict():
        answer = tf.where(tf.convert_to_tensor(mean) >= 0, "yes", "no")
        return {"answers": answer[None], "probabilities": tf.ones([1, 1])}

    with within(Context(tf.constant(1), False, 0, tf.range(1), lambda: None)):
        found = over_draws(variational, predict, predict(), 0)
    assert found.keys() == {"same_answer_mean", "same_answer_spread"}
    assert float(found["same_answer_mean"][0]) == pytest.approx(0.5, abs=0.08)
