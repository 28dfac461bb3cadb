"""How a verdict ends, before and after a repair, in everything that shows it without a browser."""

import json
import shlex
import shutil

import pytest

import normscope
from histories import healthy, write_repair, write_run
from normscope.commands import diagnose
from normscope.loggers.ended_runs import announce_repair
from normscope.loggers.wandb_verdict import verdict_summary
from normscope.review import run_cache
from normscope.review.page_data import overview
from normscope.review.report import load_report
from normscope.review.tensorboard_view import View
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding, Remedy
from normscope.runs.repairs import stored_repair
from normscope.runs.sweep import SweepDirectory, runs_under
from normscope.sweeps.job_status import print_summary

pytestmark = pytest.mark.plain


@pytest.fixture
def run(sweep, tmp_path):
    """It has diverged."""
    return shutil.copytree(sweep / "4", tmp_path / "runs" / "it's $wild")


def printed(capsys, *arguments):
    assert diagnose.main(list(map(str, arguments))) == 0
    return capsys.readouterr().out.strip()


def test_a_verdict_ends_with_the_command_that_tests_it(run, tmp_path, capsys):
    command = printed(capsys, run).partition("Test the verdict: ")[2].splitlines()[0]
    assert shlex.split(command)[1:] == ["repair", str(run)]
    assert json.loads(printed(capsys, run, "--json"))[0]["outcome"] is None
    assert "repair" not in printed(capsys, write_run(tmp_path / "well", healthy()))
    RunDirectory(run).update_state(watched=True)
    assert ": normscope.repair(make, x, y, ...)" in printed(capsys, run)


def test_a_finished_repair_takes_its_place_until_the_run_goes_on(run, capsys):
    write_repair(run, is_finished=False)
    assert "Test the verdict" in printed(capsys, run)
    write_repair(run)
    out = printed(capsys, run)
    for part in ("is confirmed. It stays finite", "diverged before, 0.25 after", "train data.root"):
        assert part in out
    assert "Test the verdict" not in out
    assert json.loads(printed(capsys, run, "--json"))[0]["outcome"] == "confirmed"
    results = normscope.read(run)
    assert results.findings[0]["outcome"] == results.runs[0]["outcome"] == "confirmed"
    assert "outcome" not in (run / "diagnosis.json").read_text()
    RunDirectory(run).update_state(step=600)
    assert "Test the verdict" in printed(capsys, run)


def test_a_repair_is_shown_without_a_finding_and_without_a_change(run, tmp_path, capsys):
    well = write_run(tmp_path / "well", healthy())
    write_repair(well, findings=[], before=0.5)
    assert "0.5 before, 0.25 after" in printed(capsys, well)
    write_repair(run, findings=[], changes=[], command=None)
    out = printed(capsys, run)
    assert "verdict is untested" in out and "no change that helps, in 2 trials" in out
    assert "Train with" not in out
    assert [row["outcome"] for row in normscope.read(well, run).runs] == ["improved", "untested"]


def test_what_is_passed_on_holds_no_path_of_this_machine(run, tmp_path, monkeypatch):
    def command():
        found = overview.overview(load_report([run]))
        assert str(tmp_path) not in json.dumps(found)
        return shlex.split(found["runs"][0]["command"]["line"])

    assert command() == ["normscope", "repair", run.name]
    monkeypatch.chdir(tmp_path)
    assert command() == ["normscope", "repair", f"runs/{run.name}"]
    write_repair(run)
    assert command()[:4] == ["normscope", "train", f"fork=runs/{run.name}", "fork_step=0"]
    write_repair(run, fork_step=250)
    assert command()[3] == "fork_step=250"
    write_repair(run, command="normscope train seed=1")
    assert command() == ["normscope", "train", "seed=1"]


def test_wandb_gets_no_name_of_an_example_that_a_remedy_leaves_out(run):
    remedy = Remedy("Leave them out.", ["trainer.leave_out=['private].png']"])
    finding = Finding("loss_spike", 1, "losses/total", "", "").with_remedies([remedy])
    text = verdict_summary(RunDirectory(run), [finding], None)["diagnosis"]
    assert "Leave them out (trainer.leave_out=...)." in text and "private" not in text
    assert text.endswith(shlex.join(["normscope", "repair", run.name]))


def test_a_failure_to_tell_wandb_is_a_warning(run, caplog):
    folder, directory = write_repair(run), RunDirectory(run)
    assert announce_repair(directory, stored_repair(directory), folder) == []
    assert not caplog.text
    directory.update_state(wandb_id="a")  # But its config is not a whole one.
    assert announce_repair(directory, stored_repair(directory), folder) == []
    assert "W&B could not be told" in caplog.text


def test_the_tab_notices_a_repair_without_reading_the_run_again(run, monkeypatch):
    cache = run_cache.RunCache([run.parent])
    first = cache.overview()
    monkeypatch.setattr(run_cache, "load_run", None)
    write_repair(run, run_steps=1)  # From before a resume.
    write_repair(run, "-repair-2", is_finished=False)
    assert [shown["repair"] for shown in cache.overview()["runs"]] == [None]
    write_repair(run, "-repair-2")
    last = cache.overview()
    assert last["runs"][0]["repair"]["outcome"] == "confirmed"
    assert last["version"] != first["version"] and cache.overview() is last


def test_the_dashboards_text_gets_the_outcome_and_the_run_no_file(run, tmp_path, capsys):
    printed(capsys, run)  # This stores the findings.
    view, files = View(tmp_path / "view"), sorted(run.rglob("*"))
    view.add([RunDirectory(run)])
    write_repair(run)
    for _ in range(2):
        view.add([RunDirectory(run)])
    (folder,) = view.folder.iterdir()
    # TensorBoard's own reader would load TensorFlow.
    written = b"".join(path.read_bytes() for path in folder.iterdir())
    assert written.count(b"The verdict is confirmed.") == 1
    assert sorted(run.rglob("*")) == files


def test_trials_are_listed_only_where_their_repair_is_named(sweep, tmp_path, capsys):
    copy = shutil.copytree(sweep, tmp_path / "sweep")
    printed(capsys, copy / "4")
    print_summary(SweepDirectory(copy))
    assert f"repair {copy / '4'}\n" in capsys.readouterr().out
    folder = write_repair(copy / "4")
    assert [run.path.name for run in runs_under([tmp_path])] == list("012345")
    assert [run.path for run in runs_under([folder])] == [folder / "1"]
    print_summary(SweepDirectory(copy))
    assert "Repair: confirmed." in capsys.readouterr().out
