"""The command line, in real processes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
from harness import Run, arguments_for, config_options, finish, start, start_warm
from normscope import UserError
from normscope.config.compose import GROUPS
from normscope.runs.directory import RunDirectory


def test_a_typo_gets_one_line_before_tensorflow_loads(tmp_path):
    process = start("+trainer.stpes=3", env={"PYTHONPROFILEIMPORTTIME": "1"}, cwd=tmp_path)
    _, err = finish(process, exit_code=2)
    imported = {line.split("|")[-1].strip() for line in err.splitlines() if "import time:" in line}
    assert "hydra" in imported
    assert not imported & {"tensorflow", "keras", "wandb"}
    assert [line for line in err.splitlines() if "import time:" not in line] == [
        "error: trainer.stpes is not a config key. Did you mean trainer.steps?"
    ]
    assert not list(tmp_path.iterdir())


def test_importing_the_package_loads_no_tensorflow():
    code = "import sys, normscope; normscope.Loss; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.full
def test_help_lists_the_groups_and_gives_examples():
    out, _ = finish(start("--help"))
    for group in GROUPS:
        assert f"{group}: " in out
    assert all(model in out for model in config_options("model"))
    assert "python src/train.py model=vqa_recurrent" in out
    out, _ = finish(start("train", "--help", script="-mnormscope"))
    assert "usage: normscope train" in out
    assert "src/train.py" not in out


def test_cfg_prints_the_composed_config():
    out, _ = finish(start("optimizer=sgd", "--cfg", "job", "name=é (1)"))
    assert "keras.optimizers.SGD" in out
    assert "é (1)" in out


@pytest.mark.full
def test_a_run_prints_its_story_and_no_noise(tmp_path):
    arguments = arguments_for(tmp_path / "my run [1]", "logger=all")
    out, err = finish(start(*arguments, env={"TF_CPP_MIN_LOG_LEVEL": "3"}))
    assert err == ""
    assert "\x1b" not in out
    for part in ("trainable parameters", " ops (", "step 6/6", "examples/s", "left", "test/error"):
        assert part in out
    assert f"tensorboard --logdir '{tmp_path}/my run [1]/tensorboard'" in out
    assert f"wandb sync '{tmp_path}/my run [1]/wandb/offline-run-" in out


def test_a_terminal_gets_a_bar(train, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    train()
    assert "━━━" in capsys.readouterr().out


def test_runs_of_the_same_second_get_a_folder_each(tmp_path):
    def claim(_):
        with RunDirectory.create(tmp_path / "12-00-00", {}, numbered=True) as run:
            return run.path

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(claim, range(8)))) == 8


def test_an_existing_run_is_never_overwritten(train):
    run = train("trainer.steps=1")
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match="never overwritten"):
        harness.train(run.path, "seed=1")
    assert before == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hardware=gpu", "hardware=gpu needs a GPU, but TensorFlow sees 0"),
        ("hardware=multi_gpu", "needs two or more GPUs"),
        ("trainer.monitor=eval/losses/sqared", "Did you mean eval/losses/squared"),
        ("trainer.freeze=[haed]", "matches no variable. Did you mean head"),
        ("trainer.freeze=['*']", "no variable to train"),
        ("model._target_=toy_family.Missing", "cannot be imported"),
        ("init.checkpoint=/no/such/run", "does not exist"),
    ],
)
def test_a_refused_run_leaves_nothing_behind(override, message, tmp_path):
    with pytest.raises(UserError, match=message):
        harness.train(tmp_path / "run", override)
    assert not list(tmp_path.iterdir())


def test_a_crash_is_marked_in_the_run(tmp_path):
    with pytest.raises(ValueError, match="output_dim"):
        harness.train(tmp_path, "model.hidden_dim=-1")
    assert Run(tmp_path).state["status"] == "failed"
    assert "output_dim" in Run(tmp_path).state["error"]


@pytest.mark.full
def test_a_sweep_job_equals_the_same_run_alone(tmp_path, train):
    common = [f"--config-dir={harness.TOY_CONF}", *harness.overrides_for()]
    finish(start_warm(*common, "sweep=seeds", f"hydra.sweep.dir={tmp_path / 'a sweep'}"))
    harness.assert_identical(Run(tmp_path / "a sweep" / "1"), train("seed=1"))
    assert Run(tmp_path / "a sweep" / "0").rows != Run(tmp_path / "a sweep" / "1").rows


@pytest.mark.full
def test_a_typo_in_a_sweep_stops_it_before_the_first_job(tmp_path):
    _, err = finish(start("-m", "optimizer=adam,sdg", cwd=tmp_path), exit_code=2)
    assert "Did you mean sgd?" in err
    assert not list(tmp_path.iterdir())


@pytest.mark.full
def test_a_signal_to_a_sweep_lets_its_job_save_and_starts_no_other(tmp_path):
    common = [f"--config-dir={harness.TOY_CONF}", *harness.overrides_for("trainer.steps=1e6")]
    process = start_warm("-m", *common, "seed=0,1", f"hydra.sweep.dir={tmp_path}")
    while not process.stdout.readline().startswith("step 2/") and process.poll() is None:
        pass
    process.terminate()
    finish(process, exit_code=143)
    run = Run(tmp_path / "0")
    assert (run.state["status"], run.state["step"]) == ("interrupted", max(run.checkpoints))
    assert not (tmp_path / "1").exists()
