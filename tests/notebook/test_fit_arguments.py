"""How `normscope.repair` reads the arguments of `fit`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from normscope.errors import UserError
from normscope.notebook.fit_arguments import FitArguments, FitCall
from normscope.notebook.fit_callbacks import follow_callbacks
from normscope.notebook.repair_folder import RepairFolder

pytestmark = pytest.mark.plain

X = np.random.default_rng(0).normal(size=(100, 3))
Y = np.arange(100) % 2


def call_of(x=X, y=Y, **arguments):
    return FitCall(x, y, FitArguments.of(arguments))


def callback(kind, **attributes):
    return type(kind, (SimpleNamespace,), {})(**attributes)


@pytest.mark.parametrize(
    ("arguments", "steps", "batch_size"),
    [
        ({}, 4, 32),
        ({"epochs": 5, "batch_size": 10}, 50, 10),
        ({"epochs": 5, "batch_size": 1000}, 5, 100),
        ({"epochs": 5, "initial_epoch": 3}, 8, 32),
        ({"epochs": 5, "validation_split": 0.4}, 10, 32),
        ({"epochs": 5, "validation_split": 0.4, "validation_data": (X, Y)}, 20, 32),
        ({"epochs": 5, "steps_per_epoch": 2, "batch_size": 10}, 10, 10),
        ({"epochs": 5, "steps_per_epoch": 2}, 10, 50),
    ],
)
def test_steps_are_counted_as_fit_counts_them(arguments, steps, batch_size):
    settings = call_of(**arguments).settings
    assert (settings["trainer.steps"], settings["trainer.batch_size"]) == (steps, batch_size)


def test_only_rows_that_fit_would_train_on_need_a_further_run():
    plain, split = call_of(), call_of(validation_split=0.3)
    assert (plain.settings["data.validation_fraction"], plain.spares_rows) == (0.2, True)
    assert (split.settings["data.validation_fraction"], split.spares_rows) == (0.3, False)
    given = call_of(validation_data=(X[:50], Y[:50]), validation_steps=2, validation_batch_size=7)
    assert (given.settings["data.plain_split"], given.spares_rows) == (True, False)
    assert (len(given.arrays()["x_train"]), len(given.arrays()["x_validation"])) == (100, 14)


@pytest.mark.parametrize(
    "x", [X[:49], np.tile(X[:4], (25, 1)), (np.arange(128)[:, None] >> np.arange(7)) & 1]
)
def test_few_inputs_and_truth_tables_are_judged_on_themselves(x):
    call = call_of(x, np.zeros(len(x)))
    np.testing.assert_array_equal(call.arrays()["x_validation"], x)
    assert not call.spares_rows
    assert "training examples themselves" in call.notes[0]


TABLE = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [True, False]})


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([[1, 2, 3], [4, 5, 6]], {"x_train": [[1, 2, 3], [4, 5, 6]]}),
        ([np.ones(3), np.zeros(3)], {"x_train": [[1, 1, 1], [0, 0, 0]]}),
        ([np.ones(2), np.zeros(2)], {"x_train.0": [1, 1], "x_train.1": [0, 0]}),
        ({"a": [1, 2], "b": {"c": ["u", "v"]}}, {"x_train.a": [1, 2], "x_train.b/c": ["u", "v"]}),
        (pd.Series(["1", "é"]), {"x_train": ["1", "é"]}),
        (TABLE, {"x_train": [[1, 1], [np.nan, 0]]}),
    ],
)
def test_examples_become_arrays_by_name(x, expected):
    arrays = call_of(x, [0, 1]).train.as_split("train")
    np.testing.assert_equal(arrays, expected | {"y_train": [0, 1]})
    assert not any(values.dtype.hasobject for values in arrays.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epoch": 3}, "Did you mean epochs?"),
        ({"epochs": 0}, "epochs is 0"),
        ({"y": Y[:9]}, "x has 100 rows and y 9"),
        ({"x": [[1, 2], [3]], "y": [0, 1]}, "rows of one shape"),
        ({"x": iter([(X, Y)]), "y": None}, "x is a generator"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        call_of(**arguments)


def test_callbacks_become_settings_or_notes():
    usual = {"min_delta": 0.01, "baseline": None, "start_from_epoch": 0}
    callbacks = [
        callback("EarlyStopping", monitor="val_loss", patience=3, **usual),
        callback("LearningRateScheduler", schedule=lambda n, rate: rate / 2 if n % 2 else rate),
        callback("CSVLogger"),
        callback("ReduceLROnPlateau"),
    ]
    call = call_of(epochs=5, validation_data=(X, Y), callbacks=callbacks)
    follow_callbacks(call, 0.1)
    expected = {
        **{"trainer.eval_every": 4, "trainer.patience": 3, "trainer.min_delta": 0.01},
        **{"optimizer.learning_rate": 0.1, "schedule": "piecewise"},
        **{"schedule.boundaries": [4, 12], "schedule.factors": [0.5, 0.25]},
    }
    assert {key: call.settings[key] for key in expected} == expected
    assert ["ReduceLROnPlateau did not run" in note for note in call.notes] == [True]

    without_validation = call_of(epochs=5, callbacks=callbacks[:1])
    follow_callbacks(without_validation, 0.1)
    assert "trainer.patience" not in without_validation.settings


def test_a_directory_is_taken_again_only_by_the_same_program(tmp_path):
    def keep(source="lambda: width", width=3, x=X, overrides=("trainer.steps=4",)):
        folder = RepairFolder(tmp_path / "repair")
        with folder.claimed():
            folder.keep_function(eval(source, {"width": width}))
            folder.keep_program({"x_train": x}, overrides)
        return {path.name: path.read_bytes() for path in folder.path.glob("[!.]*")}

    files = keep()
    for other, message in [
        ({"source": "lambda: width + 1"}, "another function"),
        ({"width": 4}, "another function"),
        ({"x": X + 1}, "other examples"),
        ({"overrides": ["trainer.steps=5"]}, "other arguments"),
    ]:
        with pytest.raises(UserError, match=message):
            keep(**other)
    assert keep("\n\nlambda: width") == files
    with pytest.raises(UserError, match="should be a new folder"):
        RepairFolder(tmp_path)
