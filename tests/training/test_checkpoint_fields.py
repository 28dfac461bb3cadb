"""A checkpoint from another version has other fields. That is not damage."""

import json
import shutil
import zlib

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import harness
from harness import Run
from normscope import UserError

SETTINGS = ("trainer.steps=12", "trainer.checkpoint_every=4", "trainer.eval_every=4")
# As commit 0b897fa wrote them.
FIELDS = [
    *("step", "best_step", "best_value", "patience_value", "stale_evaluations"),
    *("scheduled_best_step", "scheduled_best_value", "interval_steps", "interval_loss_sum"),
    *("interval_loss_max", "interval_loss_max_step"),
]


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    return harness.train(tmp_path_factory.mktemp("straight"), *SETTINGS)


@pytest.fixture
def killed(straight, tmp_path):
    run = Run(shutil.copytree(straight.path, tmp_path / "run"))
    run.rewind_to(8)
    return run


def rewrite(run, change=lambda progress: progress, without=None, without_array=None):
    for path in run.checkpoints.values():
        with safe_open(path, "numpy") as file:
            progress = json.dumps(change(json.loads(file.metadata()["progress"])))
        arrays = {name: array for name, array in load_file(path).items() if name != without_array}
        checksum = zlib.crc32(progress.encode())
        for name in sorted(arrays):
            checksum = zlib.crc32(name.encode() + arrays[name].tobytes(), checksum)
        metadata = {"progress": progress, "crc32": str(checksum)}
        save_file(arrays, path, {key: text for key, text in metadata.items() if key != without})


def assert_goes_on_from_step_8(run, straight, capsys):
    harness.resume(run)
    assert "Continuing after step 8." in capsys.readouterr().out
    assert run.rows == straight.rows
    assert run.state["best_step"] == straight.state["best_step"]
    assert not list(run.path.rglob("*.damaged"))


def test_an_unknown_field_is_passed_over(killed, straight, capsys):
    rewrite(killed, lambda progress: progress | {"from_a_later_version": [1, 2]})
    assert_goes_on_from_step_8(killed, straight, capsys)


@pytest.mark.parametrize("field", harness.tiered(FIELDS, quick=FIELDS[:3]))
def test_a_missing_field_takes_its_default(field, killed, straight, capsys, caplog):
    rewrite(killed, lambda progress: {k: v for k, v in progress.items() if k != field})
    assert_goes_on_from_step_8(killed, straight, capsys)
    assert field == "step" or f"does not record {field}" in caplog.text


def test_a_missing_checksum_is_no_damage_either(killed, straight, capsys):
    rewrite(killed, without="crc32")
    assert_goes_on_from_step_8(killed, straight, capsys)


def test_without_any_progress_training_goes_on_and_the_best_is_sought_anew(
    killed, straight, caplog
):
    rewrite(killed, without="progress")
    harness.resume(killed)
    assert killed.rows[:-1] == straight.rows[:-1]
    assert killed.curve("losses/total") == straight.curve("losses/total")
    assert killed.state["best_step"] == 12 and "does not record best_step" in caplog.text


def test_a_missing_array_is_refused_before_any_log_is_touched(killed, straight):
    rewrite(killed, without_array="model/head/bias")
    with pytest.raises(UserError, match="has no variable model/head/bias"):
        harness.resume(killed)
    assert killed.rows == straight.rows
    assert list(killed.checkpoints) == [4, 8]
