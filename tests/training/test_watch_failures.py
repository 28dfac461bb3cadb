"""Nothing that goes wrong in the watcher stops the user's training, or changes it."""

import errno
import os
import resource
import signal
import sys
from contextlib import contextmanager

import keras
import numpy as np
import pytest
import tensorflow as tf

import normscope
from harness import Run
from normscope.errors import UserError
from readers import jsonl_points, tensorboard_points, wandb_points

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y, STEPS, RATE = X[:, :1], 3, 0.1
BATCH = tf.data.Dataset.from_tensors((X, Y))  # From arrays, each fit would trace a pipeline.


def linear():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(keras.optimizers.SGD(RATE), "mse", run_eagerly=True)
    return model


def assert_trained(model):
    kernel = np.zeros((3, 1))
    for _ in range(STEPS):
        kernel -= RATE * 2 * X.T @ (X @ kernel - Y) / len(X)
    np.testing.assert_allclose(model.get_weights()[0], kernel, rtol=1e-5)


def fit(model, *callbacks, epochs=STEPS):
    model.fit(BATCH, epochs=epochs, shuffle=False, verbose=0, callbacks=list(callbacks))


def watch(model, folder, logger="local"):
    return normscope.watch(model, folder, every=1, logger=logger)


def full(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


@contextmanager
def disk():
    """Yields a function that limits the size of files, which fails writes as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size or limits[0], limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("since", ["the start", "the middle of a row"])
def test_no_row_is_lost_if_the_disk_gets_room_again(since, tmp_path, caplog, capsys):
    model, run = linear(), Run(tmp_path / "run")

    def change_room(epoch, logs):
        if epoch == 1 and since != "the start":
            limit((run.path / "metrics.jsonl").stat().st_size + 20)
        if epoch == STEPS - 1:
            limit(None)

    with disk() as limit:
        limit(1 if since == "the start" else None)
        changes = keras.callbacks.LambdaCallback(on_epoch_begin=change_room)
        fit(model, watch(model, run.path, "tensorboard"), changes)
    assert_trained(model)
    assert list(run.curve("losses/total")) == list(run.curve("epoch/loss")) == [1, 2, 3]
    assert set(tensorboard_points(run)) == set(jsonl_points(run))
    assert (run.state["status"], run.state["lost_rows"]) == ("finished", None)
    assert len(caplog.messages) == 1 and "File too large" in caplog.text
    assert os.listdir(tmp_path) == ["run"]  # noqa: PTH208


@pytest.mark.full
def test_wandb_gets_all_rows_again_after_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("normscope.watching.writer.draw_layer_views", lambda run: 1 / 0)
    model = linear()
    with watch(model, tmp_path, "wandb") as watcher, monkeypatch.context() as no_room:
        no_room.setattr("wandb.Run.log", full)
        fit(model, watcher)
        no_room.undo()
    assert wandb_points(Run(tmp_path)) == set(jsonl_points(Run(tmp_path)))


def test_a_disk_that_stays_full_leaves_a_run_that_says_what_it_lacks(tmp_path, caplog, monkeypatch):
    model = linear()
    with watch(model, tmp_path) as watcher:
        fit(model, watcher, epochs=1)
        monkeypatch.setattr("normscope.runs.metrics.append_bytes", full)
        fit(model, watcher, epochs=STEPS - 1)
    assert_trained(model)
    assert Run(tmp_path).state["status"] == "finished"
    assert "from step 2 on" in Run(tmp_path).state["lost_rows"]
    assert [row["step"] for row in normscope.read(tmp_path).metrics] == [1]


@pytest.mark.parametrize(
    ("broken", "has_losses"),
    [
        ("normscope.measuring.layer_norms.LayerNorms._note", True),  # Before and after a layer.
        pytest.param("normscope.watching.hooks._norm_of", True, marks=pytest.mark.full),
        ("normscope.watching.hooks._sum", True),  # Also in the backward pass.
        ("normscope.watching.terms.Terms.add", True),
        pytest.param(
            "normscope.watching.weights.WeightChanges.measure", True, marks=pytest.mark.full
        ),
        pytest.param("normscope.watching.accumulator.Means.drain", True, marks=pytest.mark.full),
        pytest.param("normscope.loggers.console.Console.say", True, marks=pytest.mark.full),
        ("normscope.watching.hooks.Taps", False),
    ],
)
def test_a_fault_of_the_watcher_costs_one_warning(
    broken, has_losses, tmp_path, monkeypatch, caplog
):
    model = linear()
    monkeypatch.setattr(broken, lambda *arguments, **options: 1 / 0)
    fit(model, watch(model, tmp_path))
    assert_trained(model)
    assert caplog.text.count("ZeroDivisionError") == 1
    assert len(Run(tmp_path).curve("losses/total")) == STEPS * has_losses
    assert Run(tmp_path).state["status"] == ("finished" if has_losses else "failed")
    assert "call" not in vars(model.layers[0]) and "apply" not in vars(model.optimizer)


def test_a_compiled_loop_outlives_faults_odd_values_and_a_closed_pipe(tmp_path, monkeypatch):
    class Constant(keras.optimizers.schedules.LearningRateSchedule):  # It has no `get_config`.
        def __call__(self, step):
            return RATE

    class ClosedPipe:
        def write(self, text):
            raise BrokenPipeError

        flush = staticmethod(lambda: None)

    model, optimizer = linear(), keras.optimizers.SGD(Constant())

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(X) - Y) ** 2)
        optimizer.apply(iter(tape.gradient(loss, model.weights)), iter(model.weights))
        return loss

    monkeypatch.setattr("normscope.watching.hooks._norm_of", lambda *arguments: 1 / 0)
    monkeypatch.setattr("normscope.measuring.measurer.aggregate_recorded", None)
    monkeypatch.setattr(sys, "stdout", ClosedPipe())
    with normscope.watch(model, tmp_path, optimizer=optimizer, every=1, logger="local") as watcher:
        for _ in range(STEPS):
            watcher.step({"not a number": step()})
            watcher.log({"step": 1, "name": "text", "eval/accuracy": 0.5})
    assert_trained(model)
    assert Run(tmp_path).curve("eval/accuracy") == dict.fromkeys([1, 2, 3], 0.5)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_the_users_own_error_or_stop_passes_and_the_layer_runs_once(error, tmp_path):
    calls = []

    class Failing(keras.Layer):
        def call(self, x):
            calls.append(x)
            raise error

    model = Failing()
    with pytest.raises(error), watch(model, tmp_path), tf.GradientTape():
        model(X)
    assert len(calls) == 1
    assert Run(tmp_path).state["status"] == ("failed" if error is ValueError else "interrupted")


def test_a_bad_directory_is_refused_at_once_and_one_taken_later_is_passed_over(tmp_path):
    model = linear()
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="no folder that you can write to"):
        watch(model, tmp_path / "file" / "run")
    with pytest.raises(UserError, match="directory is gs://logs/run, a URL"):
        watch(model, "gs://logs/run")
    watcher = watch(model, tmp_path / "run")
    fit(model, watcher, epochs=1)
    fit(model, watcher, epochs=STEPS - 1)
    assert_trained(model)
    assert [Run(tmp_path / name).state["step"] for name in ("run", "run-2")] == [1, 2]
