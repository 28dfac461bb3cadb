"""A run is scored on its own test examples, and never on one that it was trained on."""

import shutil

import numpy as np
import pytest

import harness
from normscope import UserError
from normscope.inference.stored import config_for_use
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import Devices
from normscope.runtime.stored_splits import data_to_score
from normscope.training.setup import open_data

# In the order of its dates, so that rows which are added move the splits. `x` is the row's number.
ROWS = [f"{2000 + n // 12}-{n % 12 + 1:02},{n}.5,{n % 7 / 3}" for n in range(150)]
TABLE = ("model=keras", "data=table", "trainer.batch_size=8")


def save(path, rows, header="date,x,target"):
    path.write_text("\n".join([header, *rows]))
    return f"data.root={path}"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own_examples")
    root = save(folder / "t.csv", ROWS[:100])
    return harness.train(folder / "run", *TABLE, root, "trainer.steps=1", "collections=none").path


@pytest.fixture
def run(trained, tmp_path):
    save(trained.parent / "t.csv", ROWS[:100])
    return RunDirectory(shutil.copytree(trained, tmp_path / "run"))


def numbers_in(data, split):
    column = data.assets()["columns"][-1]
    inputs = data.splits[split].load(np.arange(len(data.splits[split])), None)["input"][:, -1]
    return (inputs * column["std"] + column["mean"]).astype(int).tolist()


def scored(run, *overrides, split="test"):
    config = config_for_use(run, overrides)
    data = data_to_score(run, config, split, Devices(config.hardware, owns_process=False))
    data.adopt(run.data()["assets"])
    return numbers_in(data, split)


def test_rows_that_are_added_change_no_score(run, trained):
    save(trained.parent / "t.csv", [*ROWS, ROWS[95]])
    assert scored(run) == [*range(90, 100)]
    assert scored(run, split="validation") == [*range(81, 90)]
    assert scored(run, "data.test_fraction=1") == [*range(81, 150), 95]


@pytest.mark.parametrize("change", [(ROWS[:98],), (ROWS[:100], "date,target,x")])
def test_a_table_that_has_lost_test_rows_is_refused(run, trained, change):
    save(trained.parent / "t.csv", *change)
    with pytest.raises(UserError, match="of the run's test examples are no longer in it"):
        scored(run)


def test_edited_training_rows_cannot_be_scored_as_new_ones(run, trained):
    save(trained.parent / "t.csv", [row.replace(".5,", ".51,") for row in ROWS[:100]])
    with pytest.raises(UserError, match="81 of the run's training examples are no longer"):
        scored(run, "data.test_fraction=1")


def test_other_data_is_scored_without_the_training_examples(run, tmp_path):
    other = save(tmp_path / "other.csv", ROWS[75:85] + ROWS[120:122])
    assert scored(run, other, "data.test_fraction=1") == [81, 82, 83, 84, 120, 121]
    with pytest.raises(UserError, match="trained on all 5 examples"):
        scored(run, save(tmp_path / "seen.csv", ROWS[:5]), "data.test_fraction=1")


def test_a_run_without_a_list_of_its_examples_is_split_again_or_refused(run, trained, tmp_path):
    run.splits_path.unlink()
    assert scored(run) == [*range(90, 100)]
    assert scored(run, save(tmp_path / "o.csv", ROWS[79:83]), "data.test_fraction=1") == [81, 82]
    save(trained.parent / "t.csv", ROWS[:101])
    with pytest.raises(UserError, match="has changed since the run was trained"):
        scored(run)
    with pytest.raises(UserError, match="splits the run's own data anew"):
        scored(run, "data.test_fraction=0.5")


def test_a_warm_start_is_not_tested_on_what_its_source_was_trained_on(run, trained):
    at_random = (
        f"data.root={trained.parent}/t.csv",
        "data.order_by=null",
        "data.test_fraction=0.5",
    )
    config = harness.compose(*TABLE, *at_random, f"init.checkpoint={run.path}")
    data, _ = open_data(config, None, Devices(config.hardware, owns_process=False))
    assert min(numbers_in(data, "test")) >= 81
