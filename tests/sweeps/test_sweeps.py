"""Sweeps as a user starts them. Every sweep imports TensorFlow, so each test covers much."""

import json
import math
import os
import shutil
import signal
import time
from pathlib import Path
from unittest.mock import patch

import optuna
import pytest
import yaml

import harness
from harness import Run, finish, start, start_warm
from histories import healthy, write_run
from normscope.commands import train as train_command
from normscope.errors import UserError
from normscope.sweeps import studies
from wandb_files import items_of, read_records


def arguments(folder, *overrides):
    settings = harness.overrides_for(*overrides)
    return ["-m", f"--config-dir={harness.TOY_CONF}", *settings, f"hydra.sweep.dir={folder}"]


def jobs_of(folder):
    return json.loads((folder / "sweep.json").read_text())["jobs"]


def wandb_of(run):
    records = list(read_records(run.path / "wandb"))
    info = [record.run for record in records if record.HasField("run")][-1]
    summary = {k: v for record in records for k, v in items_of(record.summary.update).items()}
    code = [record.exit.exit_code for record in records if record.HasField("exit")][-1]
    return {"id": info.run_id, "group": info.run_group, "name": info.display_name} | {
        "ending": (summary["status"], code)
    }


def wait_for_rows(run, process):
    while not (path := run.path / "metrics.jsonl").exists() or path.read_text().count("\n") < 2:
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


@pytest.mark.full
@pytest.mark.skipif(not Path("/proc").exists(), reason="finds the job's process in /proc")
def test_a_sweep_outlives_a_killed_and_a_diverged_job_and_is_resumed(tmp_path, train):
    common = ("optimizer=sgd", "trainer.steps=300", "trainer.checkpoint_every=100")
    process = start(
        *arguments(tmp_path, *common, "optimizer.learning_rate=0.01,1e6", "logger=wandb")
    )
    killed, diverged = Run(tmp_path / "0"), Run(tmp_path / "1")
    wait_for_rows(killed, process)
    (server,) = children_of(process.pid)
    os.kill(int(children_of(server)[0]), signal.SIGKILL)
    out, _ = finish(process, exit_code=1)
    assert out.index("Job 0 (learning_rate=0.01) failed. Killed by SIGKILL") < out.index("Job 1:")
    assert "2 jobs: 1 failed, 1 diverged." in out
    first, second = wandb_of(killed), wandb_of(diverged)
    assert (first["ending"], second["ending"]) == (("failed", 1), ("diverged", 1))
    assert first["id"] != second["id"] and first["group"] == second["group"] != ""
    assert second["name"] == "learning_rate=1e+06"

    before = {path: path.stat().st_mtime_ns for path in diverged.path.rglob("*.*")}
    finish(start_warm(f"resume={tmp_path}"), exit_code=1)
    assert before == {path: path.stat().st_mtime_ns for path in diverged.path.rglob("*.*")}
    assert wandb_of(killed) == first | {"ending": ("finished", 0)}
    harness.assert_identical(killed, train(*common, "optimizer.learning_rate=0.01"))


@pytest.mark.full
@pytest.mark.parametrize(
    "launcher",
    [("hydra/launcher=joblib", "hydra.launcher.n_jobs=2"), ("hydra/launcher=submitit_local",)],
    ids=["joblib", "submitit"],
)
def test_parallel_launchers_run_jobs_with_hardware_of_their_own(tmp_path, train, launcher):
    swept = ["hardware.precision=float32,mixed_bfloat16"]
    gpus = {"CUDA_VISIBLE_DEVICES": "5,7", "TOY_SHOW_GPU": "1"}
    out, _ = finish(start(*arguments(tmp_path / "é [1]", *swept, *launcher), env=gpus))
    logs = "".join(path.read_text() for path in (tmp_path / "é [1]" / "logs").iterdir())
    assert "On GPU 5." in logs and "On GPU 7." in logs
    assert "Job 1 (precision=mixed_bfloat16) finished." in out
    harness.assert_identical(
        Run(tmp_path / "é [1]" / "1"), train("hardware.precision=mixed_bfloat16")
    )
    assert "step 2/" in (tmp_path / "é [1]" / "logs" / "0.log").read_text()


@pytest.fixture
def launched():
    """Stands in for training: the loss is lowest at a rate of 1e-3, and large rates diverge."""
    numbers = []

    def run_job(sweep, number, shown):
        job = jobs_of(sweep.path)[number]
        rate = float(dict(o.split("=") for o in job["overrides"])["optimizer.learning_rate"])
        curves = healthy()
        curves["eval/losses/total"] += abs(math.log10(rate) + 3)
        status = "diverged" if rate > 0.02 else "finished"
        shutil.rmtree(sweep.path / job["directory"], ignore_errors=True)
        write_run(sweep.path / job["directory"], curves, status=os.getenv(f"JOB_{number}", status))
        numbers.append(number)
        if len(numbers) == int(os.environ.get("STOP_AFTER", -1)):
            sweep.request_stop()

    with patch("normscope.sweeps.launching.run_job", run_job):
        yield numbers


def test_a_search_survives_diverged_trials_and_resumes_as_if_never_stopped(
    tmp_path, launched, monkeypatch, capsys
):
    search = ("sweep=optuna", "hydra.sweeper.n_trials=10")
    assert train_command.main(arguments(tmp_path / "whole", *search)) == 1
    rates = [float(job["overrides"][0].split("=")[1]) for job in jobs_of(tmp_path / "whole")]
    best = min(rates, key=lambda rate: abs(math.log10(rate) + 3))
    assert len(rates) == 10 and max(rates[:-1]) > 0.02
    results = yaml.safe_load((tmp_path / "whole" / "optimization_results.yaml").read_text())
    assert results["best_params"] == {"optimizer.learning_rate": best}
    assert f"optimizer.learning_rate={best}," in capsys.readouterr().out

    launched.clear()
    monkeypatch.setenv("STOP_AFTER", "7")
    assert train_command.main(arguments(tmp_path / "cut", *search)) == 143
    assert train_command.main([f"resume={tmp_path / 'cut'}"]) == 1
    assert launched == list(range(10))
    assert jobs_of(tmp_path / "cut") == jobs_of(tmp_path / "whole")


@pytest.mark.full
@pytest.mark.parametrize("sampler", ["random", "cmaes", "nsgaii", "motpe"])
def test_every_sampler_resumes_as_if_never_stopped(sampler, tmp_path, launched, monkeypatch):
    search = (
        *("hydra/sweeper=optuna", f"hydra/sweeper/sampler={sampler}", "hydra.sweeper.n_trials=5"),
        *("optimizer.learning_rate=interval(1e-4,1e-2)", "model.dropout=interval(0.1,0.5)"),
    )
    assert train_command.main(arguments(tmp_path / "whole", *search)) == 0
    launched.clear()
    monkeypatch.setenv("STOP_AFTER", "3")
    assert train_command.main(arguments(tmp_path / "cut", *search)) == 143
    assert train_command.main([f"resume={tmp_path / 'cut'}"]) == 0
    assert jobs_of(tmp_path / "cut") == jobs_of(tmp_path / "whole")
    assert len({job["name"] for job in jobs_of(tmp_path / "cut")}) == 5


@pytest.mark.parametrize("stored", [False, True])
def test_the_grid_sampler_takes_each_point_once_across_a_resume(
    stored, tmp_path, launched, monkeypatch
):
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "seed=range(0,2)"]
    search.append("optimizer.learning_rate=choice(0.01,0.001)")
    if stored:
        search.append(f"hydra.sweeper.storage=sqlite:///{tmp_path}/study.db")
    monkeypatch.setenv("STOP_AFTER", "1")
    assert train_command.main(arguments(tmp_path / "sweep", *search)) == 143
    assert train_command.main([f"resume={tmp_path / 'sweep'}"]) == 0
    names = sorted(job["name"] for job in jobs_of(tmp_path / "sweep"))
    assert names == [f"seed={s} learning_rate={rate}" for s in (0, 1) for rate in (0.001, 0.01)]
    if stored:
        (study,) = optuna.get_all_study_summaries(f"sqlite:///{tmp_path}/study.db")
        assert (study.n_trials, study.best_trial.params["optimizer.learning_rate"]) == (4, 0.001)


def test_a_search_learns_from_recorded_trials_that_it_would_not_ask_for(
    tmp_path, launched, monkeypatch
):
    """As when another version of Optuna began it. Another seed has the same effect."""
    assert train_command.main(arguments(tmp_path, "sweep=optuna", "hydra.sweeper.n_trials=3")) == 0
    before, studies, create = jobs_of(tmp_path), [], optuna.create_study
    monkeypatch.setattr(
        optuna, "create_study", lambda **k: studies.append(create(**k)) or studies[0]
    )
    train_command.main(
        [f"resume={tmp_path}", "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.seed=7"]
    )
    assert (jobs_of(tmp_path)[:3], launched) == (before, [0, 1, 2, 3])
    told = [t.params["optimizer.learning_rate"] for t in studies[0].trials if t.value is not None]
    assert told == [float(job["overrides"][0].split("=")[1]) for job in jobs_of(tmp_path)]


def stored_search(folder, database, *overrides):
    search = ("sweep=optuna", "optimizer.learning_rate=interval(1e-4,1e-2)")
    stored = (f"hydra.sweeper.storage=sqlite:///{database}", "hydra.sweeper.study_name=shared")
    return train_command.main(arguments(folder, *search, *stored, *overrides))


def test_only_a_diverged_trial_is_the_worst_and_a_study_holds_one_metric(
    tmp_path, launched, monkeypatch, capsys
):
    database = tmp_path / "study.db"
    for number, status in enumerate(["interrupted", "failed", "diverged"]):
        monkeypatch.setenv(f"JOB_{number}", status)
    assert stored_search(tmp_path / "a", database, "hydra.sweeper.n_trials=4") == 1
    study = optuna.load_study(study_name="shared", storage=f"sqlite:///{database}")
    assert [trial.value for trial in study.trials[:3]] == [None, None, math.inf]
    assert "were not compared: 0, 1." in capsys.readouterr().out

    monkeypatch.delenv("JOB_0")
    train_command.main([f"resume={tmp_path / 'a'}"])
    assert len(study.trials) == 5 and study.trials[4].params == study.trials[0].params
    assert math.isfinite(study.trials[4].value)

    assert stored_search(tmp_path / "b", database, "hydra.sweeper.n_trials=1") == 0
    assert study.trials[5].params not in [trial.params for trial in study.trials[:5]]
    with pytest.raises(UserError, match="holds values of eval/losses/total"):
        stored_search(tmp_path / "c", database, "trainer.monitor=eval/losses/other")
    with pytest.raises(UserError, match="made to minimize, but this search should maximize"):
        stored_search(tmp_path / "c", database, "trainer.monitor=eval/accuracy")
    assert not (tmp_path / "c").exists()


def test_an_older_database_is_upgraded_only_beside_a_copy(tmp_path, monkeypatch):
    released = harness.ROOT / "tests" / "released" / "runs" / "study.db"
    database, before = shutil.copy(released, tmp_path), released.read_bytes()
    with monkeypatch.context() as other, pytest.raises(UserError, match="Back it up"):
        other.setattr("sqlalchemy.Engine.name", "postgresql")
        studies._storage(f"sqlite:///{database}")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    (study,) = studies._storage(f"sqlite:///{database}").get_all_studies()
    assert [path.read_bytes() for path in tmp_path.glob("study.db.*")] == [before]
    with pytest.raises(UserError, match="does not say what its values are"):
        stored_search(tmp_path / "new", database, f"hydra.sweeper.study_name={study.study_name}")


def test_a_custom_search_space_adds_its_keys(tmp_path, launched):
    own = "hydra.sweeper.custom_search_space=histories.suggest_width"
    train_command.main(arguments(tmp_path, "sweep=optuna", "hydra.sweeper.n_trials=1", own))
    assert jobs_of(tmp_path)[0]["overrides"][-1] in ("model.hidden_dim=4", "model.hidden_dim=5")


def test_a_grid_lists_its_jobs_first_and_resumes_those_that_never_started(
    tmp_path, launched, monkeypatch
):
    monkeypatch.setenv("STOP_AFTER", "1")
    grid = ("optimizer.learning_rate=0.01,0.001", "seed=range(2)")
    command = arguments(tmp_path, *grid, "hydra.sweep.subdir=${optimizer.learning_rate}-${seed}")
    assert train_command.main(command) == 143
    assert [job["directory"] for job in jobs_of(tmp_path)] == [
        "0.01-0",
        "0.01-1",
        "0.001-0",
        "0.001-1",
    ]
    (tmp_path / "0.01-0" / "wandb" / "offline-run-1").mkdir(parents=True)
    with pytest.raises(UserError, match="already holds a sweep"):
        train_command.main(command)
    with pytest.raises(UserError, match="seed cannot change"):
        train_command.main([f"resume={tmp_path}", "seed=5"])
    assert train_command.main([*command, f"resume={tmp_path}"]) == 0
    assert launched == [0, 1, 2, 3]
    plan = json.loads((tmp_path / "sweep.json").read_text())
    assert plan["amendments"] == ["logger.wandb.mode=offline"]  # As the first job was.


def test_a_resumed_sweep_does_not_compose_from_files_that_it_finds_in_its_folder(
    tmp_path, launched, monkeypatch
):
    monkeypatch.setenv("STOP_AFTER", "1")
    assert train_command.main(arguments(tmp_path, "optimizer.learning_rate=0.01,0.001")) == 143
    (tmp_path / ".options" / "train.yaml").write_text("defaults: [an_option_that_is_gone]\n")
    assert train_command.main([f"resume={tmp_path}"]) == 0
    assert launched == [0, 1]


def test_a_job_whose_options_do_not_fit_is_marked_failed_with_the_reason(tmp_path, capsys):
    swept = ("trainer.batch_size=16,15", "optimizer.accumulate=1,2")
    from normscope.sweeps.launching import run_job

    def only_the_last(sweep, number, shown):
        run_job(sweep, number, shown=shown) if number == 3 else None

    with patch("normscope.sweeps.launching.run_job", only_the_last):
        assert train_command.main(arguments(tmp_path, *swept)) == 1
    assert Run(tmp_path / "3").state["status"] == "failed"
    assert "should be a multiple of 2" in Run(tmp_path / "3").state["error"]
    assert "should be a multiple of 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["optimizer.learning_rate=interval(0,1)"], "a grid needs a list"),
        (["sweep=optuna", "hydra.sweeper.direction=maximize"], "contradicts"),
        (["sweep=optuna", "optimizer.learning_rate=0.1"], "nothing to vary"),
        (["seed=0,1", "hydra.sweep.subdir=same"], "the same folder"),
        (["hydra/launcher=jobllib"], "jobllib"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_leaves_anything(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        train_command.main(arguments(tmp_path / "sweep", *overrides))
    assert not list(tmp_path.iterdir())
