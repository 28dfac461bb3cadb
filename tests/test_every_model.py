"""Promises that hold for each option of the `model` group, present and future."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import harness
from harness import Run, every_model, shallow
from normscope.runtime.collector import Collector


@every_model
def test_a_run_logs_every_collection_and_resumes_exactly(model, train, tmp_path):
    run = train(
        *shallow(model),
        "trainer.steps=5",
        "trainer.checkpoint_every=2",
        "optimizer.ema_decay=0.5",
    )
    families = {tag.removeprefix("eval/").split("/")[0] for tag in run.tags}
    assert {"norms", "gradients", "weights", "updates", "losses", "test"} <= families
    assert any(tag.startswith("eval/norms/") for tag in run.tags)
    assert len(run.tags) < 600
    weights, last = run.arrays("model/"), run.rows[-1]
    for name in run.arrays("ema/"):
        assert last[f"weights/{name}"] == pytest.approx(np.linalg.norm(weights[name]), rel=1e-4)

    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    harness.assert_identical(harness.resume(killed), run)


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


@every_model
def test_mixed_precision_keeps_float32_weights_and_nearly_the_same_norms(model):
    def norms(precision):
        job = harness.job(*shallow(model), f"hardware.precision={precision}")
        assert {weight.dtype for weight in job.network.weights.values()} == {"float32"}
        batch = tf.nest.map_structure(tf.constant, job.batches.at(1)[0])
        with Collector(job.config.collections, job.network).forward_recorder() as recorder:
            job.network(batch, training=False)
        recorder.finish()
        return {name: float(np.mean(value)) for name, value in recorder.found["norms"].items()}

    exact = norms("float32")
    for precision in ("mixed_bfloat16", "mixed_float16"):
        assert exact != (rounded := norms(precision))
        assert rounded == pytest.approx(exact, rel=0.03)


@every_model
def test_samples_have_a_picture_and_a_row(model):
    job = harness.job(*shallow(model), "logger.samples=2")
    first, second = job.evaluator.samples("validation")
    assert (first.picture.dtype, first.picture.shape[-1]) == (np.uint8, 3)
    assert first.fields.keys() == second.fields.keys()
    assert first.fields != second.fields
