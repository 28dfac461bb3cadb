"""Stopping and continuing, with real processes, signals and damaged files."""

import json
import resource
import shutil
import signal
import time

import numpy as np
import pytest

import harness
from harness import Run, arguments_for, assert_identical, finish, resume, start_warm
from normscope import UserError
from normscope.config import compose as compose_module
from normscope.runs.directory import RunDirectory
from readers import jsonl_points, tensorboard_events, tensorboard_points, wandb_points
from wandb_files import items_of, logged_scalars, read_records

SETTINGS = (
    "trainer.steps=30",
    "trainer.checkpoint_every=7",
    "trainer.eval_every=5",
    "trainer.keep_checkpoints=9",
    "optimizer.ema_decay=0.9",
    "optimizer.learning_rate=0.05",
)


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    return harness.train(tmp_path_factory.mktemp("straight"), *SETTINGS)


@pytest.fixture
def copy(straight, tmp_path):
    return Run(shutil.copytree(straight.path, tmp_path / "moved (é)"))


def test_a_killed_run_resumes_into_the_same_run_in_every_log(straight, tmp_path):
    arguments = arguments_for(tmp_path, *SETTINGS, "logger=all")
    finish(start_warm(*arguments, env={"TOY_SIGNAL": "SIGKILL:21"}), -signal.SIGKILL)
    run = Run(tmp_path)
    assert run.state["status"] == "running"
    assert max(run.checkpoints) < run.rows[-1]["step"] < 30
    finish(start_warm(f"resume={tmp_path}"))
    assert_identical(run, straight)
    points = tensorboard_points(run)
    assert sorted(points) == sorted(jsonl_points(run))  # As lists, so nothing stands twice.
    assert wandb_points(run) == set(points)
    launches = list((tmp_path / "wandb").glob("offline-run-*"))
    assert [launch.name.split("-")[-1] for launch in launches] == [run.state["wandb_id"]] * 2


@pytest.mark.full
def test_rows_that_a_killed_wandb_client_lost_are_sent_again(train):
    run = train("logger=wandb")
    (file,) = (run.path / "wandb").glob("offline-run-*/*.wandb")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 3])
    assert 6 not in logged_scalars(run.path / "wandb")
    time.sleep(1)  # W&B names a launch's folder by the second.
    assert wandb_points(resume(run, "trainer.steps=8")) == set(jsonl_points(run))


@pytest.mark.full
def test_rows_that_a_closed_wandb_client_took_are_not_sent_again(train):
    run = train("logger=wandb")
    time.sleep(1)
    resume(run, "trainer.steps=8")
    rows = [items_of(record.history.item) for record in read_records(run.path / "wandb")]
    assert [row["step"] for row in rows if "losses/total" in row] == list(range(1, 9))


@pytest.mark.full
def test_kills_at_arbitrary_moments_lose_nothing(tmp_path, train):
    settings = (*SETTINGS, "trainer.steps=50", "trainer.checkpoint_every=1")
    run, arguments = Run(tmp_path / "killed"), arguments_for(tmp_path / "killed", *settings)
    for beyond in (8, 20):
        process = start_warm(*arguments)
        while max(run.checkpoints, default=0) < beyond and process.poll() is None:
            time.sleep(0.003)
        process.kill()  # Most of this run's time goes into its checkpoints.
        process.communicate()
        assert process.returncode == -signal.SIGKILL, "the run ended before the kill"
        assert run.state["status"] == "running"
        assert beyond <= max(run.checkpoints) < 50
        arguments = [f"resume={run.path}"]
    assert_identical(resume(run), train(*settings))
    assert not list(run.path.rglob("*partial*"))


@pytest.mark.full
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2"])
def test_a_signal_saves_a_checkpoint_and_marks_the_run(name, straight, tmp_path):
    process = start_warm(*arguments_for(tmp_path, *SETTINGS), env={"TOY_SIGNAL": f"{name}:19"})
    out, err = finish(process, 128 + getattr(signal, name))
    run = Run(tmp_path)
    assert run.state["status"] == "interrupted"
    assert run.state["step"] == max(run.checkpoints) == run.rows[-1]["step"] < 30
    assert f"resume={tmp_path}" in out
    assert "Traceback" not in err
    assert_identical(resume(run), straight)


@pytest.mark.full
@pytest.mark.parametrize(("limit", "checkpoints"), [(24_000, True), (3_500, False)])
def test_a_full_disk_stops_the_run_cleanly(limit, checkpoints, straight, tmp_path):
    """A limit on file size fails writes as a full disk does: of the log, or of a checkpoint."""

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    run = Run(shutil.copytree(straight.path, tmp_path / "run"))
    run.rewind_to(0)
    env = {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would leave files of byte code cut short.
    _, err = finish(start_warm(f"resume={run.path}", env=env, preexec_fn=fill_disk), exit_code=1)
    assert "Make room, then continue with resume=" in err
    assert "Traceback" not in err
    assert run.state["status"] == "failed"
    assert bool(run.checkpoints) == checkpoints
    assert_identical(resume(run), straight)


@pytest.mark.parametrize("damage", ["truncated", "empty", "flipped"])
def test_a_damaged_checkpoint_and_a_torn_line_are_passed_over(damage, copy, straight, caplog):
    copy.rewind_to(21)
    data = copy.checkpoints[21].read_bytes()
    flipped = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
    copy.checkpoints[21].write_bytes({"truncated": data[:-50], "empty": b""}.get(damage, flipped))
    with (copy.path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 31, "losses/to')
    assert_identical(resume(copy), straight)
    assert "step-00000021.safetensors is not a whole checkpoint" in caplog.text


def test_resuming_needs_neither_conf_nor_the_first_place(copy, straight, monkeypatch, tmp_path):
    monkeypatch.setattr(compose_module, "CONF_DIR", tmp_path / "gone")
    copy.rewind_to(14)
    assert_identical(resume(copy), straight)


def test_a_kill_before_the_test_leaves_one_row_per_step(copy, straight):
    rows = [{k: v for k, v in row.items() if not k.startswith("test/")} for row in copy.rows]
    (copy.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    copy.rewind_to(30)
    assert_identical(resume(copy), straight)


@pytest.mark.full
def test_the_evaluation_at_the_old_end_does_not_stay_the_best(train):
    # Asking for the largest loss makes the old end, the earliest evaluation, the best by far.
    run = train(*SETTINGS, "trainer.steps=2", "trainer.monitor_mode=max")
    assert run.state["best_step"] == 2
    resume(run, "trainer.steps=10")
    assert run.curve("eval/losses/total")[2] > run.curve("eval/losses/total")[5]
    assert run.state["best_step"] == 5


def test_a_run_whose_checkpoints_were_removed_keeps_its_logs(copy, straight):
    shutil.rmtree(copy.path / "checkpoints")
    with pytest.raises(UserError, match="had reached step 30"):
        resume(copy, "trainer.steps=40")
    assert copy.rows == straight.rows


def test_tensorboard_can_be_turned_on_later(copy):
    resume(copy, "trainer.steps=31", "logger=tensorboard")
    assert sorted(tensorboard_points(copy)) == sorted(jsonl_points(copy))
    assert tensorboard_events(copy).PluginTagToContent("hparams")


def test_a_finished_run_can_be_made_longer(train, straight):
    run = resume(train(*SETTINGS, "trainer.steps=12"), "trainer.steps=30")
    assert run.curve("losses/total") == straight.curve("losses/total")
    np.testing.assert_equal(run.arrays(), straight.arrays())
    assert run.state["metrics"] == straight.state["metrics"]
    with pytest.raises(UserError, match="at step 30"):
        resume(run, "trainer.steps=20")
    assert run.state["status"] == "finished"


def test_a_finished_run_is_left_untouched(copy, straight):
    assert resume(copy, "model=toy", "seed=0").state == straight.state


@pytest.mark.full
def test_early_stopping_remembers_its_count(train):
    settings = ("trainer.steps=99", "trainer.eval_every=2", "trainer.checkpoint_every=1")
    run = train(
        *settings, "trainer.patience=4", "trainer.min_delta=9", "trainer.keep_checkpoints=9"
    )
    run.rewind_to(7)
    assert resume(run).state["step"] == 10


@pytest.mark.full
def test_the_loss_scale_resumes(train):
    settings = ("hardware.precision=mixed_float16", "hardware.loss_scale_growth_every=3")
    run = train(*settings, "trainer.steps=12", "trainer.checkpoint_every=4")
    rows = run.rows
    run.rewind_to(8)
    assert resume(run).rows == rows


@pytest.mark.parametrize(
    "override",
    [
        "model.hidden_dim=4",
        "model=vqa_recurrent",
        "data.train_size=50",
        "seed=1",
        "optimizer=sgd",
        "trainer.batch_size=8",
    ],
)
def test_a_change_to_the_model_or_the_data_is_refused_by_name(override, copy, straight):
    with pytest.raises(UserError, match=f"^{override.partition('=')[0]} cannot change from"):
        resume(copy, override, "trainer.steps=40")
    assert copy.state == straight.state


def test_logging_and_the_rate_may_change(copy):
    resume(copy, "trainer.steps=31", "collections=none", "optimizer.learning_rate=0.5")
    assert copy.rows[-1]["optimizer/learning_rate"] == 0.5
    assert "weights/global" not in copy.rows[-1]


@pytest.mark.full
def test_two_processes_cannot_write_one_run(copy):
    with RunDirectory.reopen(copy.path):
        _, err = finish(start_warm(f"resume={copy.path}", "trainer.steps=40"), exit_code=2)
    assert "Another process is writing" in err


def test_what_is_no_run_or_a_newer_one_is_refused(copy, tmp_path):
    with pytest.raises(UserError, match=r"has no run\.json"):
        resume(Run(tmp_path))
    (copy.path / "run.json").write_text(json.dumps(copy.state | {"format": 3}))
    with pytest.raises(UserError, match="has format 3"):
        resume(copy)
