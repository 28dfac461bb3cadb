"""`normscope repair` on real runs."""

import json
import shlex
import sys

import numpy as np
import pytest

import harness
from normscope.commands import repair, train
from normscope.sweeps.fork_server import shut_down

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("warm_jobs")]

MINE = """
import keras

def make(last="linear", rate=0.02):
    hidden = keras.layers.Dense(16, "tanh", name="hidden")
    model = keras.Sequential([keras.Input((2,)), hidden, keras.layers.Dense(1, last, name="head")])
    model.compile(keras.optimizers.SGD(rate, 0.9), "mse")
    return model
"""
X = np.random.default_rng(0).uniform(-1, 1, (600, 2)).astype("f4")
Y = X[:, :1] - 2 * X[:, 1:]
KERAS = (
    *("model=keras", "model.factory=mine_to_repair.make", "data=arrays", "data.root=mine.npz"),
    *("trainer.steps=200", "trainer.eval_every=25", "trainer.batch_size=16"),
)


@pytest.fixture(autouse=True, scope="module")
def one_server():
    yield
    shut_down()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine_to_repair.py").write_text(MINE)
    yield
    sys.modules.pop("mine_to_repair", None)


def repaired(capsys, *arguments):
    capsys.readouterr()
    assert repair.main([*map(str, arguments), "--json"]) == 0
    out, err = capsys.readouterr()
    return json.loads(out), err


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_two_bugs_are_mended_without_the_test_split_and_the_command_gives_that_run(
    tmp_path, capsys
):
    np.savez("mine.npz", x_train=500 * X + 2000, y_train=Y)
    first = harness.train(tmp_path / "run", *KERAS, "model.arguments.last=sigmoid")
    before = contents(first.path)
    found, console = repaired(capsys, "run")

    assert sorted(found["changes"]) == [
        "data.scale_inputs=true",
        "model.layers.head.activation=linear",
    ]
    assert found["before"] == first.curve("eval/mae")[first.state["best_step"]]
    assert found["after"] < 0.1 * found["before"]
    assert {finding["outcome"] for finding in found["findings"]} == {"confirmed"}
    assert any("Normalization" in line for line in found["code"])
    assert found["command"] in console
    assert contents(first.path) == before
    trials = [harness.Run(path.parent) for path in tmp_path.glob("run-repair/*/run.json")]
    assert sum(trial.state["step"] for trial in trials) == found["steps"] + 1  # With the check.
    assert not [tag for trial in trials for tag in trial.tags if tag.startswith("test/")]

    best = harness.Run(tmp_path / "run-repair" / found["best_run"])
    assert train.main([*shlex.split(found["command"])[2:], "hydra.run.dir=pasted"]) == 0
    np.testing.assert_equal(
        harness.Run(tmp_path / "pasted").arrays("model/"), best.arrays("model/")
    )

    logs = contents(tmp_path / "run-repair" / "logs")
    assert repaired(capsys, "run")[0] == found
    assert contents(tmp_path / "run-repair" / "logs") == logs


def test_trouble_that_began_late_is_tried_from_the_checkpoint_before_it(tmp_path, capsys):
    x, y = np.tile(X, (6, 1)) + np.arange(3600)[:, None] / 1e6, np.tile(Y, (6, 1))
    y[150 * 16] = 1e30
    np.savez("mine.npz", x_train=x, y_train=y, x_validation=-X, y_validation=-Y)
    settings = ("trainer.shuffle=false", "data.test_fraction=0", "trainer.checkpoint_every=50")
    first = harness.train(tmp_path / "run", *KERAS, *settings, exit_code=3)
    found, _ = repaired(capsys, "run", "--trials", 1)

    assert (found["changes"], found["before"]) == (["trainer.leave_out=['row 2400']"], None)
    assert "fork_step=150" in found["command"]
    assert found["steps"] == 50
    best = harness.Run(tmp_path / "run-repair" / found["best_run"])
    assert best.curve("eval/mae")[150] == first.curve("eval/mae")[150]
    assert best.curve("eval/mae")[200] < 0.2


def test_a_range_test_alone_finds_a_rate_that_trains(tmp_path, capsys):
    np.savez("mine.npz", x_train=X, y_train=Y)
    harness.train(tmp_path / "run", *KERAS, "model.arguments.rate=100.0", exit_code=3)
    found, console = repaired(capsys, "run", "--range-test")
    override = f"optimizer.learning_rate={found['best_rate']:g}"
    assert override in console
    assert harness.train(tmp_path / "better", *KERAS, override).state["metrics"]["test/r2"] > 0.98
