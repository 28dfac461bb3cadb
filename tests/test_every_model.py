"""Promises that hold for each option of the `model` group, present and future."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import harness
from harness import EACH_KIND_OR_SLOW, Run, every_model, shallow
from normscope.measuring.aggregates import summarize
from normscope.measuring.measurer import Measurer
from normscope.runs.directory import RunDirectory
from normscope.runs.samples import read_worst
from normscope.runtime.arrays import read_arrays
from normscope.training.geometry import open_probe_batch


@every_model
def test_a_run_logs_every_collection(model):
    run = harness.trained(model)
    families = {tag.removeprefix("eval/").split("/")[0] for tag in run.tags}
    assert {"norms", "gradients", "weights", "updates", "losses", "test"} <= families
    assert any(tag.startswith("eval/norms/") for tag in run.tags)
    assert len(run.tags) < 600
    weights, last = run.arrays("model/"), run.rows[-1]
    assert run.arrays("ema/")
    for name in run.arrays("ema/"):
        assert last[f"weights/{name}"] == pytest.approx(np.linalg.norm(weights[name]), rel=1e-4)


@every_model
def test_a_quick_run_has_no_finding(model):
    assert json.loads((harness.trained(model).path / "diagnosis.json").read_text()) == []


@every_model
def test_a_run_resumes_exactly(model, tmp_path):
    run = harness.trained(model)
    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    harness.assert_identical(harness.resume(killed, "logger.samples=0"), run)


@every_model
def test_the_probe_batch_shows_no_change_until_the_weights_move(model, tmp_path):
    job = harness.job(*shallow(model), "collections=geometry", "hardware.eager=true")
    before, network = read_arrays(job.variables), job.network
    probe = open_probe_batch(job.step, job.batches, RunDirectory(tmp_path), done=0)

    def changes():
        return [value for tag, value in probe.measure().items() if tag.startswith("changes/")]

    assert set(changes()) == {0}
    np.testing.assert_equal(read_arrays(job.variables), before)
    for weight in network.trainable.values():
        weight.assign(weight + 0.01)
    assert max(changes()) > 0


@every_model
def test_dropout_zero_turns_all_dropout_off(model):
    def is_random(*overrides):
        job = harness.job(*shallow(model), *overrides)
        batch = tf.nest.map_structure(tf.constant, job.batches.at(1)[0])
        first, second = (job.network(batch, training=True) for _ in range(2))
        return any((first[key] != second[key]).numpy().any() for key in first)

    rates = [key for key in harness.compose(f"model={model}").model if key.endswith("_dropout")]
    assert model == "constant" or is_random("model.dropout=0.3")
    assert not is_random("model.dropout=0", *(f"model.{key}=0.3" for key in rates))


@pytest.mark.parametrize("model", EACH_KIND_OR_SLOW)
def test_mixed_precision_keeps_float32_weights_and_nearly_the_same_norms(model):
    def norms(precision):
        job = harness.job(*shallow(model), f"hardware.precision={precision}")
        assert {weight.dtype for weight in job.network.weights.values()} == {"float32"}
        batch = tf.nest.map_structure(tf.constant, job.batches.at(1)[0])
        with Measurer(job.config.collections, job.network).forward_pass() as aggregate:
            job.network(batch, training=False)
        scalars = summarize(aggregate()).scalars
        return {tag: value for tag, value in scalars.items() if tag.startswith("norms/")}

    exact = norms("float32")
    for precision in ("mixed_bfloat16", "mixed_float16"):
        assert exact != (rounded := norms(precision))
        assert rounded == pytest.approx(exact, rel=0.03)


@every_model
def test_samples_have_a_picture_and_a_row(model):
    folder = harness.trained(model).path / "samples"
    first, second = json.loads((folder / "eval.json").read_text())["samples"]
    with Image.open(folder / first["picture"]) as picture:
        assert picture.mode == "RGB"
    assert first["fields"].keys() == second["fields"].keys()
    assert first["fields"] != second["fields"]


@every_model
def test_the_test_pass_has_a_row_for_each_example_and_shows_the_worst(model):
    run = harness.trained(model)
    harness.assert_examples_add_up(run)
    losses = dict(zip(run.examples["example"], harness.numbers(run.examples["loss"]), strict=True))
    assert len(losses) == 8
    worst = read_worst(RunDirectory(run.path))
    assert [each.fields["example"] for each in worst] == sorted(losses, key=lambda n: -losses[n])
    for each in worst:
        assert each.fields["loss"] == pytest.approx(losses[each.fields["example"]])
        assert each.picture.is_file()
