"""Several steps in one call give what single steps give."""

import json
import signal
from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf

import harness
from harness import assert_identical
from normscope import LossTerm
from normscope.data import streams
from normscope.data.batches import TrainingBatches
from normscope.runtime.graphs import Graph
from normscope.stop_requests import StopRequest
from normscope.training import job, stepper
from normscope.training.quiet_loop import QuietLoop, in_stacks, is_worth_looping
from toy_additions import ToyStream
from toy_family import MaskedSquaredError, ToySplit

LONG = ("trainer.steps=110", "trainer.log_every=25", "data.train_size=1200")


@pytest.fixture
def calls(monkeypatch):
    """The first and last step of each call of the loop, on a machine that is never too slow."""
    made, launch = [], QuietLoop.launch

    def noted(self, stack, first, rates, **options):
        made.append((first, first + len(rates) - 1))
        return launch(self, stack, first, rates, **options)

    monkeypatch.setattr(QuietLoop, "launch", noted)
    monkeypatch.setattr(stepper, "_SECONDS_OF_A_CALL", 1e6)
    return made


@pytest.fixture
def one_by_one(train, monkeypatch):
    def trained(*overrides, **options):
        with monkeypatch.context() as patched:
            patched.setattr(stepper, "is_worth_looping", lambda _: False)
            return train(*overrides, **options)

    return trained


def huge_at(step):
    example = TrainingBatches(ToySplit(1200, 1), seed=0, batch_size=16).indices(step)[0]
    return f"data.huge_example={example}"


def test_the_logs_and_weights_are_those_of_single_steps(train, one_by_one, calls):
    settings = (*LONG, "schedule=cosine", "collections.every=40", "trainer.eval_every=90")
    assert_identical(train(*settings), one_by_one(*settings))
    assert calls[-6:] == [(50, 50), (51, 75), (76, 79), (81, 90), (91, 100), (101, 109)]


@pytest.mark.full
def test_a_divergence_inside_a_call_is_placed_at_its_own_step(train, one_by_one, calls):
    settings = (*LONG, huge_at(60), "optimizer=sgd", "optimizer.learning_rate=0.1")
    settings += ("model.batch_norm=false",)
    looped, single = (run(*settings, exit_code=3) for run in (train, one_by_one))
    assert calls[-1] == (51, 74)
    assert 60 < looped.state["step"] == single.state["step"] < 74
    assert (looped.rows, looped.state["fault"]) == (single.rows, single.state["fault"])


@pytest.mark.full
def test_a_spike_inside_a_call_is_logged_and_blamed_on_its_example(train, one_by_one, calls):
    looped, single = (run(*LONG, huge_at(60)) for run in (train, one_by_one))
    assert (51, 74) in calls
    assert looped.curve("losses_max_step/total")[75] == 60
    found, expected = (json.loads((r.path / "examples.json").read_text()) for r in (looped, single))
    assert 60 in [blame["step"] for blame in found["blames"]]
    assert found == expected


@pytest.mark.full
def test_a_run_that_a_signal_ends_after_a_call_goes_on_exactly(train, calls, monkeypatch):
    whole, launch = train(*LONG), QuietLoop.launch

    def signalling(self, stack, first, rates, **options):
        if first == 76:
            signal.raise_signal(signal.SIGTERM)
        return launch(self, stack, first, rates, **options)

    with monkeypatch.context() as patched:
        patched.setattr(QuietLoop, "launch", signalling)
        cut = train(*LONG, exit_code=128 + signal.SIGTERM)
    assert (cut.state["status"], cut.state["step"]) == ("interrupted", 100)
    assert_identical(harness.resume(cut), whole)


@pytest.mark.full
def test_a_signal_does_not_wait_for_the_batches_of_a_whole_call(train, calls, monkeypatch):
    request, loaded, at = StopRequest(), [], TrainingBatches.at

    def signalling(self, step):
        loaded.append(step)
        if step == 60:
            request.signal_number = signal.SIGTERM
        return at(self, step)

    with monkeypatch.context() as patched:
        patched.setattr(job, "stop_requests", lambda: nullcontext(request))
        patched.setattr(TrainingBatches, "at", signalling)
        cut = train(*LONG, exit_code=128 + signal.SIGTERM)
    assert cut.state["step"] <= max(loaded) == 60
    assert_identical(harness.resume(cut), train(*LONG))


@pytest.mark.full
def test_a_stream_is_read_once_even_if_few_of_its_batches_are_kept(train, calls, monkeypatch):
    seeds, read = [], ToyStream.read

    def noted(self, batch_size, seed, position):
        seeds.append(seed)
        return read(self, batch_size, seed, position)

    monkeypatch.setattr(ToyStream, "read", noted)
    monkeypatch.setattr(streams, "_KEPT_BYTES", 1)
    train("model=toy_additions", "trainer.steps=110", "trainer.log_every=25")
    assert (51, 74) in calls
    # Seven batches make a pass. The first three passes are also read to describe the task.
    later = [seed for seed in seeds if seed not in seeds[:3]]
    assert len(later) == len(set(later)) == 13


@pytest.mark.full
def test_a_loss_whose_shape_the_graph_does_not_know(train, one_by_one, calls, monkeypatch):
    def in_python(self, batch, outputs, training):
        errors = outputs["prediction"] - batch["target"]
        total = tf.py_function(lambda errors: tf.reduce_sum(errors**2), [errors], tf.float32)
        return {"squared": LossTerm(total, tf.size(errors))}

    monkeypatch.setattr(MaskedSquaredError, "__call__", in_python)
    settings = (*LONG, "trainer.steps=60")
    assert_identical(train(*settings), one_by_one(*settings))
    assert (51, 59) in calls


def test_slow_steps_go_one_to_a_call(train, calls, monkeypatch):
    monkeypatch.setattr(stepper, "_SECONDS_OF_A_CALL", 0)
    train(*LONG, "trainer.steps=60")
    assert calls[-9:] == [(step, step) for step in range(51, 60)]


@pytest.mark.parametrize(
    "setting",
    ["trainer.batch_size=16384", "hardware.precision=mixed_float16", "hardware.eager=true"],
)
def test_the_loop_is_not_for_every_job(setting):
    assert not is_worth_looping(harness.job(setting).step)


def test_batches_of_another_shape_begin_another_stack():
    batches = [{"words": np.full((2, length), n)} for n, length in enumerate([3, 3, 4, 3])]
    stacks = in_stacks(range(7, 11), batches)
    assert [list(steps) for steps, _ in stacks] == [[7, 8], [9], [10]]
    unstacked = [words.numpy() for _, stack in stacks for words in stack["words"]]
    np.testing.assert_equal(unstacked, [batch["words"] for batch in batches])


def test_a_graph_gives_each_argument_to_its_own_key_and_traces_each_shape_once():
    traced = []

    def function(batch, power):
        traced.append(batch["a"].shape)
        return {"difference": (batch["b"] - batch["a"]) ** power}

    graph = Graph(function)
    for keys, size in [("ba", 2), ("ab", 2), ("ba", 3), ("ba", 2)]:
        batch = {key: tf.fill([size], {"a": 1.0, "b": 3.0}[key]) for key in keys}
        assert graph(batch, tf.constant(3.0))["difference"].numpy().tolist() == [8] * size
    assert traced == [[2], [3]]
