"""`data.scale_inputs`, `data.scale_targets` and `data.fill_gaps`, for arrays."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
import normscope
from normscope import UserError
from normscope.families.generic.scales import scale_of
from normscope.runtime.devices import as_tensors

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(96, 3)) * [1000, 1, 1e-9] + [5000, 0, 0]
Y = 2e5 + 30 * X[:, 0] + 2e4 * X[:, 1]
MINE = ("model=keras", "model.factory=mine.make", "trainer.batch_size=16", "collections=none")
BOTH = ("data.scale_inputs=true", "data.scale_targets=true")
WHOLE = ("data.validation_fraction=0", "data.test_fraction=0")
MODELS = """
    class Mixed(keras.Model):
        def __init__(self):
            super().__init__()
            self.table, self.head = layers.Embedding(9, 2), layers.Dense(2)

        def call(self, x):
            return self.head(keras.ops.concatenate([self.table(x["ids"]), x["sizes"]], -1))

    def make(kind="plain", last=None):
        if kind == "heads":
            x = keras.Input((8, 8, 1))
            depth = layers.Dense(1, kernel_regularizer="l2", name="depth")(x)
            odd = layers.Dense(1, "sigmoid", name="odd")(layers.Flatten()(x))
            model = keras.Model(x, [depth, odd])
            model.compile("sgd", {"depth": "mae", "odd": "binary_crossentropy"})
            return model
        model = Mixed() if kind == "mixed" else keras.Sequential([layers.Dense(1, last)])
        model.compile(keras.optimizers.SGD(0.1), "mse", metrics=["mae"])
        return model
"""


def on_arrays(own_code, **arrays):
    np.savez(own_code(MODELS) / "mine.npz", **arrays)
    return (*MINE, "data=arrays", "data.root=mine.npz")


def test_pixels_share_one_scale_and_other_features_have_their_own():
    images = RANDOM.integers(256, size=(200, 8, 8)) * (RANDOM.random((200, 8, 8)) < 0.5)
    images[1:, :, 0] = 0  # A border that is lit in one image.
    for values in (images, images.reshape(200, 64)):
        mean, std = scale_of(values)
        assert (mean, std) == (
            pytest.approx([images.mean()] * len(mean)),
            pytest.approx([images.std()] * len(std)),
        )
    table = RANDOM.random((200, 64)) * np.logspace(-3, 3, 64)
    channels = RANDOM.random((20, 8, 8, 3)) * [1, 10, 100]
    for values in (table, channels):
        rows = values.reshape(-1, values.shape[-1])
        np.testing.assert_allclose(scale_of(values), [rows.mean(0), rows.std(0)])
    assert scale_of(np.array([[1, 0.1], [np.inf, 0.1], [5, np.nan]])) == ([3, 0.1], [2, 1])


def test_raw_arrays_with_gaps_are_learnt_and_every_later_use_takes_them_raw(
    own_code, train, caplog
):
    x, y = X.copy(), Y.copy()
    x[:2, 2], y[5] = [np.nan, np.inf], np.nan
    settings = on_arrays(own_code, x_train=x[:80], y_train=y[:80], x_test=x[80:], y_test=y[80:])
    with pytest.raises(UserError, match=r"x_train .* NaN.*data\.fill_gaps=true"):
        harness.job(*settings)
    settings += ("data.validation_fraction=0", "data.fill_gaps=true")
    run = train(*settings, *BOTH, "trainer.steps=60")
    assert "whose target is NaN or infinite" in caplog.text
    assert run.state["metrics"]["test/mae"] < 0.01 * Y.std()
    assets = json.loads((run.path / "data.json").read_text())["assets"]
    kept = np.ma.masked_invalid(np.delete(x[:80], 5, axis=0))
    assert assets["inputs"][""]["fill"] == pytest.approx(kept.mean(0).tolist(), rel=1e-4, abs=0)

    model = normscope.load(run.path, trust=True)
    assert model.evaluate()["test/mae"] == pytest.approx(run.state["metrics"]["test/mae"])
    folder = model.export(run.path.parent / "exported")
    saved = tf.saved_model.load(folder)
    served = saved.serve(input=tf.constant(x[:4], tf.float32))
    for found in (
        [each.values["prediction"] for each in model.predict(x[:4])],
        served["prediction"],
        keras.models.load_model(folder / "model.keras").predict(x[:4], verbose=0),
    ):
        np.testing.assert_allclose(np.ravel(found), Y[:4], rtol=1e-3)
    warm = harness.job(*settings, f"init.checkpoint={run.path}").data.assets()
    assert (warm["inputs"], warm["target"]) == (assets["inputs"], assets["target"])


def standalone_and_outputs(job):
    """The model for the user, and what the run's network gives for the training split."""
    train = job.data.splits["train"]
    batch = train.load(np.arange(len(train)), None)
    outputs = job.network(as_tensors(batch), training=False)
    return job.network.built.standalone(job.data.assets()), batch, outputs


def test_ids_stay_as_they_are_and_a_subclass_stands_alone(own_code):
    x = {"ids": RANDOM.integers(9, size=96), "sizes": RANDOM.integers(5000, size=(96, 2))}
    y = np.column_stack([Y, X[:, 1]])
    settings = on_arrays(own_code, **{f"x_train.{name}": x[name] for name in x}, y_train=y)
    job = harness.job(*settings, *BOTH, *WHOLE, "model.arguments.kind=mixed")
    model, batch, outputs = standalone_and_outputs(job)
    np.testing.assert_array_equal(batch["input/ids"], x["ids"])
    expected = (x["sizes"] - x["sizes"].mean(0)) / x["sizes"].std(0)
    np.testing.assert_allclose(batch["input/sizes"], expected, atol=1e-5)
    found = model.predict(x, verbose=0)
    np.testing.assert_allclose(found, outputs["prediction"], rtol=1e-4, atol=1e-5)
    scores = model.evaluate(x, y, verbose=0, return_dict=True)
    assert scores["mae"] == pytest.approx(np.abs(found - y).mean(), rel=1e-4)


def test_several_outputs_keep_their_names_and_only_amounts_are_scaled(own_code):
    x = RANDOM.integers(256, size=(32, 8, 8), dtype=np.uint8)
    y = {"depth": 900 + 7.5 * x[..., None], "odd": x[:, 0, 0] % 2}
    settings = on_arrays(own_code, x_train=x, **{f"y_train.{name}": y[name] for name in y})
    job = harness.job(*settings, *BOTH, *WHOLE, "model.arguments.kind=heads")
    model, _, outputs = standalone_and_outputs(job)
    depth, odd = model.predict(x, verbose=0)
    np.testing.assert_allclose(depth, outputs["output/depth"], rtol=1e-4, atol=1e-2)
    np.testing.assert_allclose(odd, outputs["output/odd"], atol=1e-5)
    assert depth.mean() == pytest.approx(y["depth"].mean(), rel=0.05)
    scores = model.evaluate(x, y, verbose=0, return_dict=True)
    assert scores["depth_loss"] == pytest.approx(np.abs(depth - y["depth"]).mean(), rel=1e-4)


def test_a_relu_reaches_every_amount_and_what_cannot_be_scaled_is_refused(own_code):
    settings = (*on_arrays(own_code, x_train=X, y_train=Y), *BOTH, *WHOLE)
    target = harness.job(*settings, "model.arguments.last=relu").data.targets[""]
    assert (target.mean, target.std) == ([0], pytest.approx([np.sqrt(np.mean(Y**2))]))
    with pytest.raises(UserError, match="behind a bounded activation"):
        harness.job(*settings, "model.arguments.last=tanh")
    on_arrays(own_code, x_train=X, y_train=Y.mean() < Y)
    with pytest.raises(UserError, match="no output has amounts"):
        harness.job(*settings, "model.arguments.last=sigmoid")
