"""A repair's overrides as lines of Python."""

import numpy as np
import pytest

from normscope.config.compose import Composer
from normscope.config.overrides import merged
from normscope.repairing.code_lines import code_lines
from normscope.runs.directory import RunDirectory
from normscope.runs.task import Layer, TaskDescription, write_task

pytestmark = pytest.mark.plain

PROGRAM = (
    *("model=keras", "model.factory=mine.make", "data=arrays", "data.root=mine.npz"),
    *("optimizer=sgd", "optimizer.momentum=0", "schedule=constant", "loss.name=mse"),
    *("trainer.steps=200", "trainer.batch_size=10", "trainer.eval_every=20", "tags=['epochs=20']"),
)
LAYERS = {"dense": Layer(kind="Dense"), "head": Layer(kind="Dense"), "drop": Layer(kind="Dropout")}
ADAM = "model.compile(..., optimizer=keras.optimizers.Adam("


def stored(path, overrides):
    config = Composer().compose(overrides, with_inputs=False).config.model_dump()
    with RunDirectory.create(path, config) as run:
        write_task(run, TaskDescription(layers=LAYERS))
    return run


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("first"), PROGRAM)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            "optimizer=adam optimizer.learning_rate=0.01 optimizer.clip_global_norm=1",
            [f"{ADAM}learning_rate=0.01, global_clipnorm=1.0))"],
        ),
        (
            "optimizer=adam schedule=cosine schedule.warmup_steps=0",
            [
                f"{ADAM}learning_rate=keras.optimizers.schedules.CosineDecay("
                "initial_learning_rate=0.002, decay_steps=200)))"
            ],
        ),
        (
            "loss.name=binary_crossentropy model.layers.Dropout.rate=0.1 "
            "model.layers.head.units=3 model.layers.head.activation=linear",
            [
                "keras.layers.Dropout(..., rate=0.1)  # drop",
                'keras.layers.Dense(..., units=3, activation="linear")  # head',
                "model.compile(..., loss=keras.losses.BinaryCrossentropy(from_logits=True))",
            ],
        ),
        ("trainer.steps=600", ["model.fit(..., epochs=60)"]),
        (
            "trainer.batch_size=50 trainer.shuffle=true",
            ["model.fit(..., epochs=100, batch_size=50, shuffle=True)"],
        ),
        (
            "trainer.patience=3 optimizer.weight_noise=0.1",
            [
                "model.fit(..., callbacks=[keras.callbacks.EarlyStopping(patience=6, "
                "restore_best_weights=True)])  # It needs validation data.",
                "# Also: optimizer.weight_noise=0.1",
            ],
        ),
    ],
)
def test_changes_become_lines(changes, expected, first, tmp_path):
    program = [text for text in PROGRAM if "optimizer=" not in changes or "momentum" not in text]
    repaired = stored(tmp_path, merged(program, changes.split()))
    assert code_lines(changes.split(), first, repaired) == expected


def test_the_lines_for_the_data_do_what_the_settings_do(first, tmp_path):
    changes = ["trainer.leave_out=['row 0 of x_train']", "data.fill_gaps=true"]
    names = {"np": np, "x": np.array([[9], [1], [np.nan], [5], [7]])}
    names["y"] = np.array([0, 1, 2, 3, np.nan])
    exec("\n".join(code_lines(changes, first, stored(tmp_path, [*PROGRAM, *changes]))), names)
    assert (names["x"].tolist(), names["y"].tolist()) == ([[1], [3], [5]], [1, 2, 3])


def test_a_built_in_model_has_no_lines(tmp_path):
    run = stored(tmp_path, ["model=keras", "trainer.steps=9"])
    assert code_lines(["trainer.steps=9"], run, run) == []
