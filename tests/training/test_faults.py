"""Non-finite values planted in known places, and findings made while training."""

import json
import sys

import numpy as np
import pytest
from planted_faults import Fault, planted
from safetensors.numpy import load_file

import harness
from harness import Run, finish, start_warm
from normscope.commands import diagnose
from normscope.runs.directory import RunDirectory
from normscope.training.job import Job
from readers import tensorboard_events
from wandb_files import items_of, read_records

PLACES = {
    "input": "features",
    "forward": "hidden",
    "loss": "losses/absolute",
    "backward": "norm",
    "update": "head/kernel",
}


def train_with(fault, folder, *overrides):
    config = harness.compose("trainer.steps=30", "trainer.log_every=10", *overrides)
    with RunDirectory.create(folder, config.model_dump()) as run:
        job = Job(config, run)
        with planted(job, fault):
            job.run()
    return Run(folder)


def findings_of(run):
    return json.loads((run.path / "diagnosis.json").read_text())


def assert_placed(folder, phase, *overrides):
    run = train_with(Fault(phase, PLACES[phase], 13), folder, *overrides)
    first = findings_of(run)[0]
    found = [first[key] for key in ("kind", "phase", "step", "where")]
    assert found == ["non_finite", phase, 13, PLACES[phase]], first["message"]
    assert run.state["status"] == "diverged"
    assert all(np.isfinite(array).all() for array in run.arrays().values())
    steps = [row["step"] for row in run.rows]
    assert steps == sorted(set(steps))
    return run


@pytest.mark.parametrize("phase", PLACES)
def test_each_phase_is_placed_exactly(tmp_path, phase):
    run = assert_placed(tmp_path, phase)
    assert {11, 12, 13} <= run.curve("gradients/head/kernel").keys()


@pytest.mark.full
@pytest.mark.parametrize(
    ("phase", "setting"),
    [
        ("forward", "hardware.xla=true"),
        ("backward", "collections=none"),
        ("backward", "optimizer.accumulate=4"),
        ("forward", "hardware.eager=true"),
    ],
)
def test_placing_needs_no_particular_setting(tmp_path, phase, setting):
    assert_placed(tmp_path, phase, setting)


@pytest.mark.full
def test_a_fault_on_one_replica_is_placed(tmp_path):
    finish(start_warm(tmp_path, script=__file__, env={"PYTHONPATH": ":".join(sys.path)}))
    assert findings_of(Run(tmp_path / "input"))[0]["evidence"].count("first in row 15")


@pytest.mark.full
def test_one_command_replays_the_fault_from_the_kept_batch(tmp_path, capsys):
    run = assert_placed(tmp_path, "input")
    batch = load_file(run.path / "faults" / "step-00000013" / "batch.safetensors")
    np.testing.assert_array_equal(np.isnan(batch["features"]).any(axis=1), np.arange(16) == 15)
    assert "--replay" in capsys.readouterr().out
    for flag in ("--replay", "--eager"):
        assert diagnose.main([str(run.path), flag, "--json", "--trust"]) == 0
        assert json.loads(capsys.readouterr().out) == findings_of(run)[:1]


def test_a_diverged_run_continues_with_a_lower_rate_and_is_then_healthy(train):
    run = train("optimizer=sgd", "optimizer.learning_rate=1e6", exit_code=3)
    assert findings_of(run)[0]["remedies"][0]["overrides"] == ["optimizer.learning_rate=0.01"]
    assert findings_of(harness.resume(run, "optimizer.learning_rate=0.01")) == []
    assert list((run.path / "faults").iterdir())


@pytest.mark.full
def test_a_finding_is_told_during_training_and_reaches_both_dashboards(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("normscope.diagnosis.live._TIME_SHARE", 1)  # However slow this machine is.
    settings = ("trainer.log_every=2", "trainer.eval_every=20", "logger=all")
    run = train_with(Fault("no_gradient", "hidden", 5), tmp_path, *settings)
    headline = "No gradient at step 6 in hidden"
    out = capsys.readouterr().out
    assert out.index(headline) < out.index("step 22/30")
    text = tensorboard_events(run).Tensors("diagnosis")[-1].tensor_proto.string_val[0]
    assert headline in text.decode()
    summary = {}
    for record in read_records(run.path / "wandb"):
        summary |= items_of(record.summary.update)
    assert headline in summary["diagnosis"]
    stored = findings_of(run)
    (run.path / "diagnosis.json").unlink()
    assert diagnose.main([str(run.path)]) == 0
    assert findings_of(run) == stored


if __name__ == "__main__":  # A distribution strategy needs a process of its own.
    from pathlib import Path

    for name in ("input", "backward"):
        assert_placed(Path(sys.argv[1]) / name, name, "hardware=cpu_mirrored")
