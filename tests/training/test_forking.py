"""`trainer.stop_at`, `fork`, and the order and choice of the training examples."""

import shutil

import numpy as np
import pytest
import yaml

import harness
from harness import Run, assert_identical, resume
from normscope import UserError
from normscope.commands import train as train_command
from normscope.config.compose import Composer
from normscope.config.overrides import merged
from normscope.data.batches import TrainingBatches, position_on_resizing
from normscope.data.leaving_out import left_out_rows
from normscope.interface import Split
from normscope.runs.directory import RunDirectory
from normscope.training.forking import plan_fork
from released import cases

SETTINGS = (
    *("trainer.steps=12", "trainer.eval_every=4", "trainer.checkpoint_every=4"),
    *("trainer.keep_checkpoints=9", "schedule=cosine", "schedule.warmup_steps=2"),
    *("optimizer.ema_decay=0.5", "collections=none", "logger.samples=0"),
)
COMPILED = """
import keras

def make():
    layers = [keras.layers.Dense(4, "relu", name="dense_a"), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input([2]), *layers])
    rates = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
    model.compile(keras.optimizers.SGD(rates, 0.5, clipnorm=2.0), "sparse_categorical_crossentropy")
    return model
"""


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    return harness.train(tmp_path_factory.mktemp("straight"), *SETTINGS)


def fork(parent, folder, *overrides):
    assert train_command.main([f"fork={parent.path}", f"hydra.run.dir={folder}", *overrides]) == 0
    return Run(folder)


def files_of(run):
    return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


def config_of(run):
    return yaml.safe_load((run.path / "config.yaml").read_text())


def test_a_stopped_run_is_not_tested_and_goes_on_as_if_it_had_never_stopped(straight, tmp_path):
    run = fork(straight, tmp_path, "fork_step=0", "trainer.stop_at=5")
    assert (run.state["status"], run.state["step"], max(run.checkpoints)) == ("stopped", 5, 5)
    assert list(run.curve("eval/losses/total")) == [4, 5]
    assert not RunDirectory(run.path).has_ended()
    assert plan_fork([f"fork={run.path}"], Composer()).composed.config.trainer.stop_at is None
    resume(run, "trainer.stop_at=99")
    assert (run.state["status"], run.state["step"]) == ("stopped", 12)
    assert RunDirectory(run.path).has_ended()
    assert not any(tag.startswith("test/") for tag in run.tags)
    resume(run)
    assert run.rows[:4] + run.rows[5:] == straight.rows[:4] + straight.rows[5:]
    assert run.rows[4].items() > straight.rows[4].items()
    np.testing.assert_equal(run.arrays(), straight.arrays())
    for key in ("status", "best_step", "metrics"):
        assert run.state[key] == straight.state[key]


def test_a_fork_from_a_checkpoint_equals_its_parent_and_outlives_it(straight, tmp_path):
    parent = Run(shutil.copytree(straight.path, tmp_path / "parent"))
    before = files_of(parent)
    run = fork(parent, tmp_path / "fork", "fork_step=4", "trainer.stop_at=8")
    assert files_of(parent) == before
    assert (run.state["parent"]["run"], run.state["parent"]["step"]) == (str(parent.path), 4)
    shutil.rmtree(parent.path)
    assert_identical(resume(run), straight)


def test_a_fork_takes_other_settings_from_its_step_on(straight, tmp_path):
    changes = ("optimizer.learning_rate=0.5", "schedule=constant", "trainer.batch_size=4")
    run = fork(straight, tmp_path, "fork_step=8", *changes, "trainer.leave_out=['example 3']")
    assert run.rows[:8] == straight.rows[:8]
    assert run.curve("optimizer/learning_rate")[9] == 0.5
    (seen,) = (tag for tag in run.tags if tag.endswith("examples_seen"))
    assert run.curve(seen)[12] == 8 * 16 + 4 * 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("fork_step=5", "can be forked at: 0, 4, 8, 12"),
        ("model.hidden_dim=4", "model.hidden_dim cannot change from 8 to 4.*fork_step=0"),
        ("optimizer=sgd", "fork_step=0"),
        ("optimizer.ema_decay=null", "fork_step=0"),
        ("optimizer.rate=1", "optimizer.rate is not a config key"),
        ("trainer.leave_out=['example']", "matches all"),
    ],
)
def test_a_refused_fork_leaves_nothing(straight, tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        fork(straight, tmp_path / "fork", override)
    assert not list(tmp_path.iterdir())


def test_a_fork_at_step_0_of_a_compiled_model_is_its_first_command_with_more(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "forked_model.py").write_text(COMPILED)
    x = np.random.default_rng(0).normal(size=(40, 2))
    np.savez("d.npz", x_train=x, y_train=(x[:, 0] > 0).astype(int))
    first = ("model=keras", "model.factory=forked_model.make", "data=arrays", "data.root=d.npz")
    first += ("trainer.steps=3", "trainer.batch_size=8", "collections=none", "logger.samples=0")
    changes = ("optimizer=adam", "schedule=constant", "model.layers.dense_*.activation=tanh")
    changes += ("loss.name=kl_divergence", "trainer.shuffle=false", "trainer.leave_out=['row 0']")
    run = fork(harness.train(tmp_path / "parent", *first), tmp_path / "a", "fork_step=0", *changes)
    expected = harness.train(tmp_path / "b", *first, *changes)
    assert config_of(run) == config_of(expected)
    assert config_of(run)["optimizer"]["clip_variable_norm"] == 2
    assert_identical(run, expected)


@pytest.mark.plain
@pytest.mark.parametrize(
    ("first", "changes"),
    [
        (["optimizer.clip_value=1", "optimizer.learning_rate=0.3"], ["optimizer=sgd"]),
        (["model=taskonomy_dense", "loss=adversarial"], ["optimizer=sgd", "trainer.log_every=3"]),
        (["model=keras"], ["optimizer.momentum=0.1", "loss.outputs.a.name=mse"]),
    ],
)
def test_overrides_at_step_0_mean_what_they_mean_in_the_first_command(tmp_path, first, changes):
    stored = Composer().compose(first).config.model_dump()
    with RunDirectory.create(tmp_path, stored, overrides=first):
        planned = plan_fork([f"fork={tmp_path}", "fork_step=0", *changes], Composer())
    assert planned.composed.config == Composer().compose(merged(first, changes)).config


@pytest.mark.plain
def test_a_run_of_format_1_can_be_forked():
    arguments = [f"fork={cases.HERE / 'runs' / 'killed'}", "optimizer.learning_rate=0.5"]
    planned = plan_fork(arguments, Composer())
    assert (planned.record["step"], planned.composed.config.optimizer.learning_rate) == (40, 0.5)


class Numbers(Split):
    def __len__(self):
        return 6

    def load(self, indices, seeds):
        return {"number": indices}


def numbers(batches, steps):
    return [batches.at(step)[0]["number"].tolist() for step in steps]


@pytest.mark.plain
def test_batches_keep_the_stored_order_skip_what_is_left_out_and_go_on_at_another_size():
    settings = {"seed": 0, "left_out": [1], "shuffle": False}
    assert numbers(TrainingBatches(Numbers(), batch_size=3, **settings), [1, 2]) == [
        [0, 2, 3],
        [4, 5, 0],
    ]
    smaller = TrainingBatches(Numbers(), batch_size=2, **settings)
    smaller.continue_from(1, position_on_resizing(1, 3, None))
    assert numbers(smaller, [2, 3]) == [[4, 5], [0, 2]]
    (epoch,) = numbers(TrainingBatches(Numbers(), seed=0, batch_size=4, left_out=[1, 4]), [2])
    assert sorted(epoch) == [0, 2, 3, 5]


@pytest.mark.plain
def test_an_entry_matches_whole_words_at_the_start_of_a_name():
    class Named:
        stream, splits = None, {"train": Numbers()}

        def example_names(self, split, indices):
            return ["row 1 of x", "row 12 of x", "question 1, 'why'", "a.png", "a.png.bak", "b"]

    assert left_out_rows(Named(), ["row 1", "question 1", "a.png"]) == [0, 2, 3]
    with pytest.raises(UserError, match="'row 2', but no training example"):
        left_out_rows(Named(), ["row 1", "row 2"])
