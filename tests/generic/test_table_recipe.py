"""The built-in network on a table: the settings that it gets, and what it learns with them."""

import logging

import numpy as np
import pytest
import yaml

import harness
import normscope
from normscope.config.components import build
from normscope.config.trust import foreign_code
from normscope.families.generic.examples import table_network
from normscope.families.generic.recipe import unexplained_share
from normscope.runs.directory import RunDirectory
from normscope.runs.task import stored_task
from normscope.training.recipe import follow_recipe

SMALL_NETWORK = "normscope.families.generic.examples.small_network"


def table(folder, rows, target=lambda x: x.sum(1)):
    x = np.random.default_rng(0).uniform(-1, 1, (rows, 3))
    cells = np.column_stack([x, target(x)])
    np.savetxt(folder / "t.csv", cells, "%.4f", ",", header="a,b,c,target", comments="")
    return "model=keras", "data=table", f"data.root={folder}/t.csv"


def fitted(*overrides):
    config = harness.compose(*overrides)
    follow_recipe(config, build("data", config.data))
    return config


@pytest.mark.parametrize(
    ("rows", "batch_size", "steps", "eval_every", "decay"),
    [(400, 64, 1000, 50, 5e-3), (5000, 128, 2000, 100, 4e-4), (50_000, 256, 6000, 250, 4e-5)],
)
def test_the_run_follows_the_size_of_the_table(
    rows, batch_size, steps, eval_every, decay, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "normscope")
    config = fitted(*table(tmp_path, rows), "data.test_fraction=0", "data.validation_fraction=0")
    trainer = config.trainer
    assert (trainer.batch_size, trainer.steps, trainer.eval_every) == (
        batch_size,
        steps,
        eval_every,
    )
    assert config.optimizer.weight_decay_gradient == decay
    assert f"trainer.steps={steps}" in caplog.text
    assert foreign_code(config.model_dump()) == []


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("trainer.eval_every=250", {"trainer.eval_every": 250, "optimizer.learning_rate": 0.005}),
        ("trainer.steps=4000", {"trainer.steps": 4000, "trainer.eval_every": 200}),
        ("trainer.epochs=2", {"trainer.epochs": 2, "trainer.eval_every": 25}),
        ("optimizer.learning_rate=0.002", {"optimizer.learning_rate": 0.002}),
        ("optimizer.weight_decay_gradient=0", {"optimizer.weight_decay_gradient": 0}),
        ("optimizer=sgd", {"optimizer.learning_rate": 0.03, "model.arguments": {"clip": 3}}),
        ("+model.arguments.gain=3", {"model.arguments": {"gain": 3, "clip": 3}}),
        ("debug=quick", {"trainer.steps": 2}),
        ("debug=overfit", {"trainer.steps": 300, "optimizer.weight_decay_gradient": 0}),
    ],
)
def test_what_the_user_sets_stays(setting, expected, tmp_path):
    values = fitted(*table(tmp_path, 100), setting).model_dump()
    assert {key: values[key.split(".")[0]][key.split(".")[1]] for key in expected} == expected


def test_the_noise_is_that_of_ridge_regressions_that_each_leave_out_a_row():
    random = np.random.default_rng(0)
    x = random.normal(size=(30, 4))
    y = x.sum(1) + random.normal(size=30)

    def error(row, penalty):
        others, targets = np.delete(x, row, 0), np.delete(y, row)
        centred = others - others.mean(0)
        weights = np.linalg.solve(centred.T @ centred + penalty * np.eye(4), centred.T @ targets)
        return (x[row] - others.mean(0)) @ weights + targets.mean() - y[row]

    errors = [[error(row, penalty) for row in range(30)] for penalty in (0.1, 1, 10, 100)]
    assert unexplained_share(x, y) == pytest.approx(np.square(errors).mean(1).min() / y.var())


@pytest.mark.parametrize(("clip", "rise"), [(None, 50), (150, 25)])
def test_an_outlier_is_extrapolated_only_by_the_linear_part(clip, rise):
    network = table_network((2,), 1, clip=clip)
    network.get_layer("head").kernel.assign(np.r_[0.5, 0, np.ones(64)][:, None])
    near, far = np.ravel(network(np.array([[100.0, 0], [200, 0]])))
    assert far - near == pytest.approx(rise, abs=1e-3)


def test_inputs_are_not_clipped_if_the_target_follows_their_tail(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 2))
    x[::100, 0] = 50
    cells = np.column_stack([x, x.sum(1)])
    np.savetxt(tmp_path / "t.csv", cells, "%.4f", ",", header="a,b,target", comments="")
    config = fitted("model=keras", "data=table", f"data.root={tmp_path}/t.csv")
    assert config.model["arguments"]["clip"] is None


def test_later_rows_are_not_compared_with_the_training_rows(tmp_path):
    overrides = (*table(tmp_path, 200), "data.order_by=a", "trainer.steps=1", "logger.samples=0")
    task = stored_task(RunDirectory(harness.train(tmp_path / "run", *overrides).path))
    assert [given.shift for given in task.inputs.values()] == [None]


@pytest.mark.parametrize("factory", ["mine.make", SMALL_NETWORK])
def test_a_named_network_keeps_the_usual_settings(factory, tmp_path):
    overrides = (*table(tmp_path, 100), f"model.factory={factory}")
    assert fitted(*overrides) == harness.compose(*overrides)


def test_a_warm_start_keeps_the_network_of_its_source(tmp_path):
    source = harness.trained("keras").path
    config = fitted(*table(tmp_path, 100), f"init.checkpoint={source}")
    assert config.model["factory"] == SMALL_NETWORK


def test_it_learns_what_no_line_can_and_resumes_exactly(tmp_path):
    exclusive_or = table(tmp_path, 400, lambda x: x[:, 0] * x[:, 1] > 0)
    length = ("trainer.steps=400", "trainer.checkpoint_every=350", "logger.samples=0")
    run = harness.train(tmp_path / "run", *exclusive_or, *length)
    assert run.curve("test/accuracy")[400] > 0.85
    assert normscope.read(run.path).findings == []
    stored = yaml.safe_load((run.path / "config.yaml").read_text())
    assert stored["trainer"]["eval_every"] == min(run.curve("eval/accuracy")) == 25
    rows, arrays = run.rows, run.arrays()
    run.rewind_to(350)
    harness.resume(run)
    np.testing.assert_equal((run.rows, run.arrays()), (rows, arrays))
