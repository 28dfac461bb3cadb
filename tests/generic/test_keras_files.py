"""A .keras file as the start of a run, and as a part of its export."""

import shutil
import zipfile

import keras
import numpy as np
import pytest
import yaml
from keras import layers

import harness
import normscope
from harness import Run, assert_identical
from normscope import UserError
from normscope.families.generic.making import ModelMaker
from normscope.inference.keras_file import export_keras_file

X = np.random.default_rng(0).normal(size=(40, 3)).astype("f")
OWN = """
    def quantile(y, prediction):
        return keras.ops.maximum(0.9 * (y - prediction), 0.1 * (prediction - y))

    def make():
        parts = [layers.Dense(4, "relu", name="hidden"), layers.Dropout(0.5)]
        model = keras.Sequential([keras.Input((3,)), *parts, layers.Dense(1, name="head")])
        model.compile("adam", quantile)
        return model
"""


def test_a_run_from_a_file_outlives_it_and_hands_back_a_plain_one(
    own_code, train, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO", "normscope")
    monkeypatch.syspath_prepend(own_code(OWN))
    saved = __import__("mine").make()
    saved.save("mine.keras")
    before = (file := tmp_path / "project" / "mine.keras").read_bytes()
    np.savez("mine.npz", x_train=X, y_train=X[:, :1] + 0.5)
    data = ("model=keras", "data=arrays", "data.root=mine.npz", "trainer.batch_size=8")
    start = (
        "model.file=mine.keras",
        "model.custom_objects=mine",
        "model.layers.h*n.trainable=false",
    )
    steps = ("trainer.steps=2", "trainer.checkpoint_every=1", "optimizer.ema_decay=0.5")
    run = train(*data, *start, *steps, "model.layers.Dropout.rate=0.25", "collections=none")
    assert "Starting from the weights of model.file" in caplog.text
    assert file.read_bytes() == before
    np.testing.assert_array_equal(run.arrays("model/")["hidden/kernel"], saved.weights[0])

    model = normscope.load(run.path, checkpoint="last", weights="ema")
    shutil.copy(model.export(tmp_path / "export") / "model.keras", file)
    assert "not compiled, since its compile settings would need quantile" in caplog.text
    plain = keras.models.load_model(file)
    np.testing.assert_array_equal(plain.weights[2], run.arrays("ema/")["head/kernel"])
    served = [prediction.values["prediction"] for prediction in model.predict(X[:4])]
    np.testing.assert_allclose(plain(X[:4]), served, atol=1e-6)
    assert plain.layers[1].rate == 0.25

    file.write_text("Overwritten.")
    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(1)
    assert_identical(harness.resume(killed, *start), run)
    stored = yaml.safe_load((killed.path / "config.yaml").read_text())["model"]
    assert (stored["file"], stored["factory"]) == (str(file), None)
    assert stored["layers"] == {"h*n": {"trainable": False}, "Dropout": {"rate": 0.25}}


class Scaled(keras.Layer):
    def __init__(self, factor=1.0, is_complete=True, **kwargs):
        super().__init__(**kwargs)
        self._factor, self._is_complete = factor, is_complete

    def call(self, x):
        return x * self._factor

    def get_config(self):
        return super().get_config() | ({"factor": self._factor} if self._is_complete else {})


def ending_in(layer):
    return keras.Sequential([keras.Input((3,)), layers.Dense(2), layer])


def loaded(path, **keys):
    return ModelMaker(factory=None, folder=".", arguments={}, dropout=None, file=str(path), **keys)(
        lambda model: None
    )


@pytest.mark.filterwarnings("ignore")
def test_files_that_are_no_whole_and_safe_model_are_refused(tmp_path):
    model = ending_in(layers.Lambda(lambda x: 2 * x))
    for name in ("lambda.keras", "old.h5"):
        model.save(tmp_path / name)
    model.save_weights(tmp_path / "only.weights.h5")
    (own := ending_in(Scaled(3.0))).save(tmp_path / "own.keras")
    ending_in(layers.ReLU()).save(whole := tmp_path / "whole.keras")
    (tmp_path / "cut.keras").write_bytes(whole.read_bytes()[:-99])
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "bare.keras", "w") as bare:
        bare.writestr("config.json", source.read("config.json"))
    (tmp_path / "served").mkdir()
    (tmp_path / "served" / "saved_model.pb").touch()
    for name, message in {
        "lambda.keras": "model.safe_mode=false",
        "old.h5": "HDF5 format of Keras 2",
        "only.weights.h5": "only weights",
        "own.keras": rf"needs Scaled.*model.custom_objects=\[{__name__}\]",
        "cut.keras": "is damaged",
        "bare.keras": "Keras cannot load.*model.weights.h5",
        "served": "a SavedModel",
    }.items():
        with pytest.raises(UserError, match=message):
            loaded(tmp_path / name)
    keras.config.set_dtype_policy("mixed_bfloat16")
    maker = ModelMaker(factory=None, folder=".", arguments={}, dropout=None, file=str(whole))
    with pytest.raises(UserError, match="saved with float32"):
        maker.review(own)
    np.testing.assert_array_equal(loaded(tmp_path / "lambda.keras", safe_mode=False)(X), model(X))
    np.testing.assert_array_equal(
        loaded(tmp_path / "own.keras", custom_objects=[__name__])(X), own(X)
    )


class Holder:
    """As much of a `Network` as the export needs."""

    def __init__(self, model):
        self.built = self.model = model

    def __call__(self, batch, training):
        return self.model(batch["input"], training=training)


def test_the_exported_file_is_checked_and_has_no_stale_optimizer_state(tmp_path, caplog):
    caplog.set_level("INFO", "normscope")
    export_keras_file(tmp_path, Holder(ending_in(Scaled(3.0, is_complete=False))), {"input": X}, {})
    assert "loads back with other outputs" in caplog.text
    assert not list(tmp_path.iterdir())

    model = ending_in(Scaled(3.0))
    model.compile(keras.optimizers.Adam(0.25), "huber", metrics=["mae"])
    model.optimizer.apply(model.trainable_weights, model.trainable_weights)
    export_keras_file(tmp_path, Holder(model), {"input": X}, {})
    assert "needs your Scaled as custom_objects" in caplog.text
    with pytest.warns(UserWarning, match="Skipping variable loading for optimizer"):
        back = keras.models.load_model(tmp_path / "model.keras", {"Scaled": Scaled})
    np.testing.assert_array_equal(back(X), model(X))
    assert back.get_compile_config() == model.get_compile_config()
    assert (back.optimizer.iterations, model.optimizer.iterations) == (0, 1)
