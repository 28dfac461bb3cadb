"""What the release stored opens whole, and gives the numbers that the release gave."""

import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import harness
import normscope
from harness import Run
from normscope.commands import diagnose, report, train, transfer
from normscope.families.depth.evaluation import eigen
from readers import jsonl_points, tensorboard_points
from released import cases

FAMILIES = ["vqa", "siamese", "dense", "depth", "layered", "study/rgb2sfnorm__rgb2depth"]


def stored(name):
    return json.loads((cases.HERE / name).read_text())


def assert_same_losses(found, expected):
    if cases.machine() == stored("curves.json")["machine"]:
        assert found == expected
    else:
        assert found == pytest.approx(expected, rel=1e-3)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """A copy of the stored runs, as the working directory."""
    root = shutil.copytree(cases.HERE / "runs", tmp_path / "runs")
    for path in (*root.rglob("*.json"), *root.rglob("*.yaml")):
        path.write_text(path.read_text().replace(cases.ROOT_MARK, str(root)))
    monkeypatch.chdir(root)
    monkeypatch.delenv("NORMSCOPE_TRUST", raising=False)
    return root


def every_family(*quick):
    return pytest.mark.parametrize("name", harness.tiered(FAMILIES, quick))


@every_family("vqa", "siamese", "dense", "study/rgb2sfnorm__rgb2depth")
def test_a_run_evaluates_predicts_and_exports_with_its_stored_numbers(name, runs):
    model = normscope.load(name)
    recorded = Run(runs / name).state["metrics"]
    test_metrics = {tag: value for tag, value in recorded.items() if tag.startswith("test/")}
    found = model.evaluate("trainer.eval_batches=1")  # As the stored runs were tested.
    found.pop("test/scored_share", None)
    if name == "layered":  # Its depth was not scored when the run was stored.
        for metric in eigen.NAMES:
            del found[f"test/{metric}"], found[f"test/baseline/{metric}"]
    assert found == pytest.approx(test_metrics, rel=1e-4, abs=1e-6)

    with np.load(cases.HERE / "predictions.npz") as file:
        expected = {k.split(":")[1]: file[k] for k in file if k.startswith(f"{name}:")}
    inputs = {key: tf.constant(value) for key, value in cases.served_inputs(name).items()}
    exported = tf.saved_model.load(model.export("exported"))
    served = {key: value.numpy()[0] for key, value in exported.serve(**inputs).items()}
    for values in (cases.predicted(name, model), served):
        assert values.keys() == expected.keys()
        for key, array in expected.items():
            if array.dtype.kind == "U":
                assert np.array(values[key], "U").tolist() == array.tolist()
            else:
                np.testing.assert_allclose(values[key], array, 1e-4, 1e-5, err_msg=key)


@every_family("dense", "study/rgb2sfnorm__rgb2depth")
def test_a_finished_run_trains_on_as_the_release_would(name, runs):
    run, targets = Run(runs / name), (runs / name / "config.yaml").read_text().split("_target_")
    before = run.rows
    harness.resume(run, cases.MORE_STEPS)
    assert run.rows[: len(before)] == before
    expected = stored("resumed_losses.json")[name]
    assert_same_losses(list(run.curve("losses/total").values()), list(expected.values()))
    rewritten = (runs / name / "config.yaml").read_text().split("_target_")
    assert [part.split()[:2] for part in rewritten] == [part.split()[:2] for part in targets]


def test_a_killed_run_resumes_into_the_uninterrupted_one(runs):
    run = Run(runs / "killed")
    assert (run.state["status"], max(run.checkpoints)) == ("running", 40)
    assert run.rows[-1]["step"] > 40
    np.testing.assert_allclose(
        cases.predicted("killed", normscope.load("killed"))["vector"],
        np.load(cases.HERE / "predictions.npz")["killed:vector"],
        atol=1e-4,
    )
    harness.resume(run)
    expected = stored("resumed_losses.json")["killed"]
    assert_same_losses(run.curve("losses/total"), {int(k): v for k, v in expected.items()})
    assert sorted(tensorboard_points(run)) == sorted(jsonl_points(run))


def test_generated_data_that_another_cpu_rounded_differently_still_resumes(runs, caplog):
    run = Run(runs / "dense")
    (run.path / "run.json").write_text(json.dumps(run.state | {"fingerprint": "other"}))
    harness.resume(run, cases.MORE_STEPS)
    assert "not bit for bit" in caplog.text
    assert len(run.curve("losses/total")) == len(stored("resumed_losses.json")["dense"])


def test_all_runs_are_reported_and_diagnosed_as_before(runs, capsys):
    assert report.main([".", "-o", "all.html", "-o", "all.csv"]) == 0
    with (runs / "all.csv").open(encoding="utf-8-sig") as file:
        rows = {row["run"].removeprefix("runs/"): row for row in csv.DictReader(file)}
    folders = {path.parent.relative_to(runs).as_posix() for path in runs.rglob("run.json")}
    assert rows.pop("grid/3")["status"] == "not started"
    assert rows.keys() == folders
    for name, row in rows.items():
        state = Run(runs / name).state
        assert row["status"] == state["status"].replace("running", "killed")
        for tag in state["metrics"].keys() & {"eval/losses/total", "test/losses/total"}:
            assert float(row[tag]) == state["metrics"][tag]
    for name in ("diverged", "watched"):
        before = json.loads((runs / name / "diagnosis.json").read_text())
        capsys.readouterr()
        assert diagnose.main([name, "--json"]) == 0
        found = json.loads(capsys.readouterr().out)
        assert [found[0][key] for key in ("kind", "step", "where")] == [
            before[0][key] for key in ("kind", "step", "where")
        ]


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
@pytest.mark.parametrize("name", cases.SWEEPS)
def test_an_interrupted_sweep_resumes_and_keeps_its_jobs(name, runs):
    def jobs():
        return json.loads((runs / name / "sweep.json").read_text())["jobs"]

    before, first = jobs(), Run(runs / name / "0").state
    # A search's storage is among the settings that the release, too, wanted the flag for.
    flags = ["--trust"] if name == "stored_search" else []
    assert train.main([f"resume={name}", *flags]) == (1 if name == "grid" else 0)
    assert jobs()[: len(before)] == before
    assert len({job["name"] for job in jobs()}) == 4
    statuses = [Run(runs / name / job["directory"]).state["status"] for job in jobs()]
    assert statuses == ["finished", "diverged" if name == "grid" else "finished", *["finished"] * 2]
    assert Run(runs / name / "0").state == first


@harness.every_model
def test_every_model_gives_its_stored_losses(model, train):
    found = list(train(*cases.curve_overrides(model), *cases.CURVE).curve("losses/total").values())
    curves, later = (stored("curves.json")[key] for key in ("losses", "from_other_machines"))
    assert model in curves | later, f"Add {found} to tests/released/curves.json."
    if model in later:
        assert found == pytest.approx(later[model], rel=1e-3)
    else:
        assert_same_losses(found, curves[model])


@pytest.mark.slow
def test_the_default_run_of_that_time_gives_its_stored_curve_and_accuracy(tmp_path):
    defaults = ("model=vqa_recurrent", "optimizer=adam", "trainer.steps=3000")
    arguments = (*defaults, "hardware.threads=2", f"hydra.run.dir={tmp_path}")
    harness.finish(harness.start(*arguments))
    run, expected = Run(tmp_path), stored("default_run.json")
    assert run.state["metrics"]["test/accuracy"] == pytest.approx(expected["accuracy"], abs=0.005)
    # Over thousands of steps, another processor's rounding leads to another curve.
    compared = None if cases.machine() == expected["machine"] else 1
    found = list(run.curve("losses/total").values())
    assert_same_losses(found[:compared], list(expected["losses"].values())[:compared])
