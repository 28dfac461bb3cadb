"""A watched `fit` that resumes, is copied, or leaves other weights than its last."""

import copy
import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import normscope
from harness import Run
from normscope.errors import UserError
from readers import jsonl_points, tensorboard_points, wandb_points
from wandb_files import items_of, read_records

X = np.random.default_rng(0).normal(size=(12, 3)).astype("float32")
Y = X[:, :1]
BATCHES = tf.data.Dataset.from_tensor_slices((X, Y)).batch(4)  # An epoch has 3 steps.
# Its loss rises as the model learns, so the first epoch is the best.
VALIDATION = tf.data.Dataset.from_tensors((X, -Y))
Lambda = keras.callbacks.LambdaCallback


def linear(seed=0, name="head", **optimizer):
    start = keras.initializers.RandomNormal(stddev=0.1, seed=seed)
    head = keras.layers.Dense(1, None, False, start, name=name)
    model = keras.Sequential([keras.Input([3]), head], name="linear")
    model.compile(keras.optimizers.SGD(0.05, **optimizer), "mse", run_eagerly=True)
    return model


def fit(model, *callbacks, epochs=3, **options):
    options = {"validation_data": VALIDATION, "shuffle": False, "verbose": 0} | options
    model.fit(BATCHES, epochs=epochs, callbacks=list(callbacks), **options)
    return model


def watch(model, folder, logger="local", **options):
    return normscope.watch(model, folder, every=2, logger=logger, **options)


def validation_loss(model):
    return np.mean((X @ model.get_weights()[0] + Y) ** 2)


def stop_at(model, step):
    def stop(batch, logs):
        if model.optimizer.iterations.numpy() == step:
            raise KeyboardInterrupt

    return Lambda(on_train_batch_end=stop)


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    """An uninterrupted run, with a checkpoint of each epoch beside it."""
    folder, model = tmp_path_factory.mktemp("straight"), linear()
    saving = keras.callbacks.ModelCheckpoint(folder / "{epoch}.keras")
    fit(model, watch(model, folder / "run", settings={"width": 1}), saving)
    return Run(folder / "run")


def checkpoint(run, epoch):
    return keras.models.load_model(run.path.parent / f"{epoch}.keras")


def assert_goes_as(run, straight):
    """The step at which a launch ends has a row, also between two that are logged."""
    steps = [row["step"] for row in run.rows]
    assert steps == sorted(set(steps))
    rows = {row["step"]: row for row in run.rows}
    for row in straight.rows:  # The best constant is fitted anew by each launch.
        expected = {tag: v for tag, v in row.items() if not tag.startswith("losses_constant")}
        assert {tag: rows[row["step"]][tag] for tag in expected} == pytest.approx(expected, 1e-5)
    for key in ("status", "step", "result_step", "metrics"):
        assert run.state[key] == pytest.approx(straight.state[key])


def test_a_second_fit_continues_the_run_that_the_first_began(straight, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = linear()
    fit(model, first := watch(model, None), epochs=1)
    fit(model, second := watch(model, None), initial_epoch=1)
    assert first.path == second.path
    assert_goes_as(Run(first.path), straight)


def test_rows_after_an_older_checkpoint_are_set_aside(straight, tmp_path, capsys):
    run, model = Run(shutil.copytree(straight.path, tmp_path / "run")), checkpoint(straight, 1)
    fit(model, watch(model, run.path, "tensorboard"), initial_epoch=1)
    assert_goes_as(run, straight)
    assert sorted(tensorboard_points(run)) == sorted(jsonl_points(run))
    replaced = (run.path / "metrics.replaced.jsonl").read_text().splitlines()
    assert list(map(json.loads, replaced)) == [row for row in straight.rows if row["step"] > 3]
    assert "to step 9 move to metrics.replaced.jsonl" in capsys.readouterr().out
    assert normscope.read(run.path).settings[0]["settings.width"] == 1


def test_a_backup_that_stands_after_the_watcher_resumes_after_ctrl_c(straight, tmp_path):
    def launch(model, stop):
        backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
        fit(model, stop_at(model, stop), watch(model, tmp_path / "run"), backup)

    for stop in (2, 5):  # The first comes before any backup, so its run cannot go on.
        with pytest.raises(KeyboardInterrupt):
            launch(linear(), stop)
    launch(linear(seed=1, name="head_2"), stop=None)  # As Keras numbers a layer that is made anew.
    assert Run(tmp_path / "run").state["step"] == 1
    assert_goes_as(Run(tmp_path / "run-2"), straight)


@pytest.mark.parametrize("files", ["all", "no fingerprints"])
def test_a_fit_goes_on_at_the_optimizers_step_in_the_middle_of_an_epoch(files, tmp_path):
    model = linear()
    with pytest.raises(KeyboardInterrupt), watch(model, tmp_path) as watcher:
        fit(model, stop_at(model, 5), watcher)
    if files != "all":  # As the released version wrote it.
        (tmp_path / "resume_points.jsonl").unlink()
        with pytest.raises(UserError, match="not those that the run had at step 5"):
            stranger = linear(seed=1)
            stranger.set_weights([4 * np.ones((3, 1))])
            stranger.optimizer.iterations.assign(5)
            fit(stranger, watch(stranger, tmp_path), epochs=2, initial_epoch=1)
    with watch(model, tmp_path) as watcher:
        fit(model, watcher, epochs=2, initial_epoch=1)
    assert Run(tmp_path).curve("examples_seen") == {s: 4 * s for s in (1, 2, 3, 4, 6, 8)}
    assert Run(tmp_path).state["step"] == model.optimizer.iterations.numpy() == 8


@pytest.mark.parametrize("stranger", ["fresh", "another seed", "fresh weights at a later epoch"])
def test_another_model_leaves_the_run_as_it_is(stranger, straight, tmp_path):
    folder = shutil.copytree(straight.path, tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    model = fit(linear(seed=1), epochs=1) if stranger == "another seed" else linear()
    weights = model.get_weights()
    with pytest.raises(UserError, match="never overwritten"):
        fit(model, watch(model, folder), initial_epoch=int(stranger != "fresh"))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    np.testing.assert_equal(model.get_weights(), weights)
    assert not {"call", "evaluate"} & vars(model).keys()


@pytest.mark.full
def test_a_run_of_the_released_version_continues(tmp_path):
    released = Path(__file__).parents[1] / "released/runs/watched_task"
    run = Run(shutil.copytree(released, tmp_path / "run"))
    keras.utils.set_random_seed(0)  # What follows is `watched_run` in tests/released/record.py.
    x = np.random.default_rng(0).normal(size=(64, 5))
    layers = [keras.layers.Dense(8, "relu", name="hidden"), keras.layers.Dense(1, name="head")]
    model = keras.Sequential(layers, name="watched")
    model.compile(keras.optimizers.SGD(1.0), "mse")
    model.fit(x, x[:, :1], 16, 2, validation_split=0.25, verbose=0)
    watcher = watch(model, run.path, "tensorboard")
    model.fit(x, x[:, :1], 16, 3, 0, [watcher], validation_split=0.25, initial_epoch=2)
    assert run.rows[:5] == Run(released).rows
    assert (run.state["step"], run.state["format"]) == (9, 2)
    assert [step for tag, step, _ in tensorboard_points(run) if tag == "epoch/loss"] == [3, 6, 9]


def test_a_copy_watches_the_model_that_is_trained(straight, tmp_path):
    original = watch(linear(seed=1), tmp_path)
    fit(linear(), pickle.loads(pickle.dumps(copy.copy(original))))
    assert_goes_as(Run(tmp_path), straight)
    assert original.findings == normscope.read(tmp_path).findings


def test_each_execution_of_a_tuners_trial_has_a_run_with_its_hyperparameters(straight, tmp_path):
    watcher, of_tuner = watch(None, tmp_path), keras.callbacks.Callback()
    assert (watcher.findings, watcher._repr_html_()) == ([], None)
    for trial, model, epoch in (("0", linear(), 0), *[("1", checkpoint(straight, 1), 1)] * 2):
        values = SimpleNamespace(values={"tuner/initial_epoch": epoch})
        of_tuner.trial = SimpleNamespace(trial_id=trial, hyperparameters=values)
        fit(model, copy.deepcopy(watcher), of_tuner, epochs=epoch + 1, initial_epoch=epoch)
    runs = normscope.read(tmp_path).runs
    assert [(row["run"], row["settings.tuner/initial_epoch"], row["step"]) for row in runs] == [
        ("trial_0/execution_0", 0, 3),
        ("trial_1/execution_0", 1, 6),
        ("trial_1/execution_1", 1, 9),
    ]
    assert "3 runs" in watcher._repr_html_()


def test_nothing_is_found_about_a_model_that_never_ran(tmp_path, caplog):
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(4, "softmax")])
    with watch(model, tmp_path) as watcher:
        for _ in range(60):
            watcher.step(1.0)
    assert watcher.findings == [] and "saw no layer run" in caplog.text


def early(patience):
    return keras.callbacks.EarlyStopping(patience=patience, restore_best_weights=True)


def halve():
    def set_weights(logs):
        callback.model.set_weights([w / 2 for w in callback.model.get_weights()])

    callback = Lambda(on_train_end=set_weights)
    return callback


@pytest.mark.parametrize(
    ("before", "after", "use_ema", "step"),
    [
        ([early(1)], [], False, 3),
        ([], [early(9)], False, 3),
        ([], [halve()], False, 9),
        ([], [keras.callbacks.SwapEMAWeights(), early(9)], True, 9),
    ],
    ids=["stopped", "to the end", "own callback", "swapped and restored"],
)
def test_the_result_is_of_the_weights_that_fit_leaves(
    before, after, use_ema, step, tmp_path, capsys
):
    model = linear(use_ema=use_ema, ema_momentum=0.5)
    fit(model, *before, watch(model, tmp_path), *after)
    run, expected = Run(tmp_path), pytest.approx(validation_loss(model), rel=1e-5)
    assert run.state["metrics"] == {"eval/losses/total": expected}
    assert run.state["result_step"] == step
    assert normscope.read(tmp_path).runs[0]["eval/losses/total"] == expected
    assert f"{validation_loss(model):.4g}" in capsys.readouterr().out
    curve = list(run.curve("eval/losses/total").values())
    assert curve == pytest.approx(model.history.history["val_loss"]) and curve[-1] != expected


def test_an_iterator_is_not_used_up_and_no_stale_score_stands_in(tmp_path, caplog):
    model, batches = linear(use_ema=True), ((X, Y) for _ in range(99))
    fit(model, watch(model, tmp_path), epochs=1, validation_data=batches, validation_steps=1)
    assert Run(tmp_path).state["metrics"] == {} and "no validation result" in caplog.text


@pytest.mark.full
def test_wandb_goes_on_and_its_summary_has_the_result(tmp_path):
    model = linear()
    fit(model, watch(model, tmp_path, "wandb"), epochs=1)
    fit(model, watch(model, tmp_path, "wandb"), early(9), initial_epoch=1)
    assert wandb_points(Run(tmp_path)) == set(jsonl_points(Run(tmp_path)))
    summary = {}
    for record in read_records(tmp_path / "wandb"):
        summary |= items_of(record.summary.update)
    assert summary["eval/losses/total"] == pytest.approx(validation_loss(model), rel=1e-5)
    assert summary["result_step"] == 6
