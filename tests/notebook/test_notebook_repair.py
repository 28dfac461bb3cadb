"""`normscope.repair` from a process that has used TensorFlow, against Keras' own `fit`."""

import random

import keras
import numpy as np
import pytest

import normscope

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("warm_jobs")]

X = np.random.default_rng(0).normal(size=(120, 2)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_healthy_program_gets_the_weights_that_fit_gives_on_all_rows(tmp_path, capsys):
    def make(num_outputs=1):  # A run would offer it 2.
        start = keras.initializers.Constant(0.1)
        model = keras.Sequential([keras.layers.Dense(num_outputs, "sigmoid", True, start)])
        model.compile(keras.optimizers.SGD(1.0), "binary_crossentropy", metrics=["accuracy"])
        return model

    y = X[:, 0] > 0
    x = X + 3 * np.where(y, 1, -1)[:, None].astype(np.float32)
    arguments = {"epochs": 10, "batch_size": 40, "shuffle": False, "class_weight": {0: 2.0, 1: 1.0}}
    state = random.getstate(), np.random.get_state()[1].tolist()
    result = normscope.repair(make, x, y, directory="kept", trials=1, verbose=0, **arguments)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == state
    assert capsys.readouterr().out == ""
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]
    assert result.changes == []

    expected = make()
    expected.fit(x, y, verbose=0, **arguments)
    for found, wanted in zip(result.model.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)

    logs = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("metrics.jsonl")}
    again = normscope.repair(make, x, y, directory="kept", trials=1, verbose=0, **arguments)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("metrics.jsonl")} == logs
    np.testing.assert_array_equal(again.model(x), result.model(x))


def test_a_program_that_cannot_start_is_mended_and_answers_in_the_given_labels():
    def make():
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, "softmax")])
        model.compile(
            keras.optimizers.Adam(-0.2), "sparse_categorical_crossentropy", metrics=["acc"]
        )
        return model

    y = np.arange(120) % 3 + 1
    x = X / 4 + np.array([[0, 0], [2, 0], [0, 2], [-2, -2]], np.float32)[y]
    x[0, 1] = np.nan
    arguments = {"epochs": 6, "validation_data": (x[60:], y[60:])}
    result = normscope.repair(make, x.tolist(), y.tolist(), trials=1, **arguments)
    assert result.changes[:2] == ["optimizer.learning_rate=0.2", "data.fill_gaps=true"]
    assert result.before is None
    assert "np.unique" in result.code[0]

    result.model.save("repaired.keras")
    model = keras.saving.load_model("repaired.keras")
    shares = model.predict(x, verbose=0)
    assert (shares.argmax(axis=1) == y).mean() > 0.95
    loss = -np.log(shares[range(120), y]).mean()
    assert model.evaluate(x, y, verbose=0)[0] == pytest.approx(loss, rel=1e-3)
    assert model.fit(x, y, epochs=3, verbose=0).history["loss"][-1] < loss
