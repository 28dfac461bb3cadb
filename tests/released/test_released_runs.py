"""What earlier versions stored opens whole, and gives the numbers that they gave."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf

import harness
import normscope
from harness import Run
from normscope.commands import diagnose, report, train, transfer
from normscope.config.trust import trusting
from normscope.families.depth.evaluation import eigen
from normscope.runs import directory
from readers import jsonl_points, tensorboard_points
from released import cases

FINISHED = [*cases.RUNS_0B897FA, *cases.RUNS_79F8F6A]
WITH_OWN_CODE = ("arrays", "dataset", "own_encoder", "own_transfer")


def stored(name):
    return json.loads((cases.HERE / name).read_text())


NUMBERS = stored("numbers.json")
IS_RECORDING_MACHINE = cases.machine() == NUMBERS["machine"]


def assert_same(found, expected):
    """Of a list or a dict of numbers."""
    assert found == (expected if IS_RECORDING_MACHINE else pytest.approx(expected, rel=1e-3))


def assert_same_losses(run, name):
    older = stored("resumed_losses.json")
    expected = older[name] if name in older else NUMBERS[name]["losses"]
    assert_same(run.curve("losses/total"), {int(step): loss for step, loss in expected.items()})


def assert_predicted(values, name):
    if name in NUMBERS:
        expected = {key: np.array(value) for key, value in NUMBERS[name]["predicted"].items()}
    else:
        with np.load(cases.HERE / "predictions.npz") as file:
            expected = {k.split(":")[1]: file[k] for k in file if k.startswith(f"{name}:")}
    assert values.keys() == expected.keys()
    for key, array in expected.items():
        if array.dtype.kind == "U":
            assert np.array(values[key], "U").tolist() == array.tolist()
        else:
            np.testing.assert_allclose(values[key], array, 1e-4, 1e-5, err_msg=key)


def content_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """A copy of the stored runs, as the working directory."""
    root = cases.copy_of_runs(tmp_path / "runs")
    monkeypatch.chdir(root)
    monkeypatch.syspath_prepend(root / "own")
    monkeypatch.delenv("NORMSCOPE_TRUST", raising=False)
    return root


@pytest.mark.parametrize("name", harness.tiered(FINISHED, ["dense", "table", "own_transfer"]))
def test_a_run_evaluates_predicts_and_exports_with_its_stored_numbers(name, runs):
    before = content_of(runs / name)
    model = normscope.load(name, trust=name in WITH_OWN_CODE)
    found = model.evaluate("trainer.eval_batches=1")  # As the stored runs were tested.
    found.pop("test/brier", None)  # They have none.
    if name in NUMBERS:
        assert_same(found, NUMBERS[name]["evaluated"])
    else:
        found.pop("test/scored_share", None)
        if name == "layered":  # Its depth was not scored when the run was stored.
            for metric in eigen.NAMES:
                del found[f"test/{metric}"], found[f"test/baseline/{metric}"]
        if name == "depth":  # Nothing was refined then.
            refined = {tag: found.pop(tag) for tag in list(found) if "/refined/" in tag}
            assert "test/refined/abs_rel" in refined
        recorded = Run(runs / name).state["metrics"]
        expected = {tag: value for tag, value in recorded.items() if tag.startswith("test/")}
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert_predicted(cases.predicted(name, model), name)

    inputs = {key: tf.constant(value) for key, value in cases.served_inputs(name).items()}
    exported = tf.saved_model.load(model.export("exported"))
    served = exported.serve(**inputs)
    assert_predicted({key: value.numpy()[0] for key, value in served.items()}, name)
    assert content_of(runs / name) == before


def test_a_stored_run_lists_the_batch_of_a_step(runs, capsys):
    before = content_of(runs / "table")
    assert diagnose.main(["table", "--step", "2", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["examples"]
    assert listed and all(example["name"].startswith("line ") for example in listed)
    assert content_of(runs / "table") == before


@pytest.mark.parametrize("name", harness.tiered(FINISHED, ["study/rgb2sfnorm__rgb2depth", "muon"]))
def test_a_finished_run_trains_on_as_its_version_would(name, runs):
    run = Run(runs / name)
    before = run.rows
    with trusting(name in WITH_OWN_CODE):
        harness.resume(run, cases.MORE_STEPS)
    assert run.rows[: len(before)] == before
    assert_same_losses(run, name)
    assert run.state["format"] == 2


@pytest.mark.parametrize(
    ("name", "step"), [pytest.param("killed", 40, marks=pytest.mark.full), ("killed_keras", 100)]
)
def test_a_killed_run_resumes_into_the_uninterrupted_one(name, step, runs):
    run = Run(runs / name)
    assert (run.state["status"], max(run.checkpoints)) == ("running", step)
    assert run.rows[-1]["step"] > step
    assert_predicted(cases.predicted(name, normscope.load(name)), name)
    harness.resume(run)
    assert_same_losses(run, name)
    assert sorted(tensorboard_points(run)) == sorted(jsonl_points(run))


@pytest.mark.full
def test_a_run_that_is_killed_as_it_turns_into_format_2_goes_on(runs, monkeypatch):
    def killed_before_the_format_is_raised(path, content):
        if path.name == "run.json" and content["format"] == 2:
            raise SystemExit
        write_json(path, content)

    run, write_json = Run(runs / "dense"), directory.write_json
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(directory, "write_json", killed_before_the_format_is_raised)
        harness.resume(run, cases.MORE_STEPS)
    assert run.state["format"] == 1
    assert "normscope.families.taskonomy" in (run.path / "config.yaml").read_text()
    harness.resume(run)
    assert_same_losses(run, "dense")


@pytest.mark.full
def test_a_source_that_was_rewritten_as_format_2_keeps_its_encoder_s_key(runs):
    source = directory.RunDirectory("own_encoder")
    source.write_config(source.config())
    assert Run(source.path).state["format"] == 2
    model = normscope.load("own_transfer", trust=True)
    assert_predicted(cases.predicted("own_transfer", model), "own_transfer")


@pytest.mark.full
def test_generated_data_that_another_cpu_rounded_differently_still_resumes(runs, caplog):
    run = Run(runs / "muon")
    (run.path / "run.json").write_text(json.dumps(run.state | {"fingerprint": "other"}))
    harness.resume(run, cases.MORE_STEPS)
    assert "not bit for bit" in caplog.text
    assert_same_losses(run, "muon")


def test_all_runs_are_reported_and_diagnosed_as_before(runs, tmp_path, capsys):
    before, table = content_of(runs), tmp_path / "all.csv"
    assert report.main([".", "-o", str(tmp_path / "all.html"), "-o", str(table)]) == 0
    assert content_of(runs) == before
    with table.open(encoding="utf-8-sig") as file:
        rows = {row["run"].removeprefix("runs/"): row for row in csv.DictReader(file)}
    folders = {path.parent.relative_to(runs).as_posix() for path in runs.rglob("run.json")}
    assert rows.pop("grid/3")["status"] == "not started"
    assert rows.keys() == folders
    for name, row in rows.items():
        state = Run(runs / name).state
        assert row["status"] == state["status"].replace("running", "killed")
        for tag in state["metrics"].keys() & {"eval/losses/total", "test/losses/total"}:
            assert float(row[tag]) == state["metrics"][tag]
    for name in ("diverged", "watched", "watched_task"):
        before = json.loads((runs / name / "diagnosis.json").read_text())
        capsys.readouterr()
        assert diagnose.main([name, "--json"]) == 0
        found = json.loads(capsys.readouterr().out)
        assert [found[0][key] for key in ("kind", "step", "where")] == [
            before[0][key] for key in ("kind", "step", "where")
        ]


def test_a_run_that_diverged_from_a_huge_rate_is_still_told_to_lower_it(runs, capsys):
    assert diagnose.main(["diverged", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)[0]
    assert found["cause"] == "learning_rate_high"
    assert found["remedies"][0]["overrides"] == ["optimizer.learning_rate=0.01"]


def test_a_kept_fault_replays(runs, capsys):
    before = json.loads((runs / "diverged" / "diagnosis.json").read_text())[0]
    assert diagnose.main(["diverged", "--replay", "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)
    assert all(found[key] == before[key] for key in ("kind", "step", "phase", "where"))


@pytest.mark.full
def test_a_transfer_study_continues_without_training_again(runs):
    def table():
        with (runs / "study" / "transfers.csv").open() as file:
            return [(row["source"], float(row["loss"])) for row in csv.DictReader(file)]

    before, states = table(), [path.read_text() for path in sorted(runs.glob("study/*/run.json"))]
    (runs / "study" / "transfers.csv").unlink()
    assert transfer.main([*cases.TRANSFER, "-o", "study"]) == 0
    assert dict(table()) == pytest.approx(dict(before), rel=1e-4)
    assert states == [path.read_text() for path in sorted(runs.glob("study/*/run.json"))]


@pytest.mark.full
@pytest.mark.parametrize("name", ["grid", "search", "stored_search"])
def test_an_interrupted_sweep_resumes_and_keeps_its_jobs(name, runs, warm_jobs):
    def jobs():
        return json.loads((runs / name / "sweep.json").read_text())["jobs"]

    before, first = jobs(), Run(runs / name / "0").state
    # A search's storage is among the settings that could name code.
    flags = ["--trust"] if name == "stored_search" else []
    assert train.main([f"resume={name}", *flags]) == (1 if name == "grid" else 0)
    assert jobs()[: len(before)] == before
    assert len({job["name"] for job in jobs()}) == 4
    statuses = [Run(runs / name / job["directory"]).state["status"] for job in jobs()]
    assert statuses == ["finished", "diverged" if name == "grid" else "finished", *["finished"] * 2]
    assert Run(runs / name / "0").state == first


@pytest.mark.full
def test_an_interrupted_search_asks_for_the_trial_that_its_version_would(runs, warm_jobs):
    assert train.main(["resume=guided_search", "--trust"]) == 0  # For its sampler's setting.
    plan = json.loads((runs / "guided_search" / "sweep.json").read_text())
    assert [job["name"] for job in plan["jobs"]] == list(NUMBERS["guided_search"])
    for job in plan["jobs"]:
        found = Run(runs / "guided_search" / job["directory"]).curve("losses/total")
        assert_same(list(found.values()), list(NUMBERS["guided_search"][job["name"]].values()))
    assert plan["format"] == 2


@harness.every_model
def test_every_model_gives_its_stored_losses(model, train):
    found = list(train(*cases.curve_overrides(model), *cases.CURVE).curve("losses/total").values())
    by_machine = stored("curves.json")
    recorded = {machine: curves[model] for machine, curves in by_machine.items() if model in curves}
    assert recorded, f"Add {found} to tests/released/curves.json, under {cases.machine()}."
    for machine, losses in recorded.items():
        assert found == (losses if machine == cases.machine() else pytest.approx(losses, rel=1e-3))


@pytest.mark.slow
def test_the_default_run_gives_its_stored_curve_and_accuracy(tmp_path):
    arguments = ("model=vqa_recurrent", "hardware.threads=2", f"hydra.run.dir={tmp_path}")
    harness.finish(harness.start(*arguments))
    run = Run(tmp_path)
    accuracy, losses = run.state["metrics"]["test/accuracy"], run.curve("losses/total")
    for machine, expected in stored("default_run.json").items():
        if machine == cases.machine():
            assert {str(step): loss for step, loss in losses.items()} == expected["losses"]
            assert accuracy == expected["accuracy"]
        else:  # Over hundreds of steps, another processor's rounding leads to another curve.
            assert losses[1] == pytest.approx(expected["losses"]["1"], rel=1e-3)
            assert accuracy == pytest.approx(expected["accuracy"], abs=0.005)
