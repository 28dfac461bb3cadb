import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import harness
from harness import Run, brief
from normscope import UserError, record
from normscope.commands import evaluate, transfer
from normscope.families.taskonomy.study import affinities, win_rates

FAST = ("collections=none", "trainer.steps=2")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources é")
    settings = (*brief("taskonomy_feedforward"), *FAST, "logger.samples=0")
    tasks = ("vanishing_point", "room_layout")
    return [harness.train(folder / task, *settings, f"data.task={task}").path for task in tasks]


def test_win_rates_and_affinities():
    wins = win_rates(np.array([[1, 1, 1, 5], [2, 2, 1, 4]]))
    assert wins.tolist() == [[0.5, 0.625], [0.375, 0.5]]
    strengths = np.array([0.6, 0.3, 0.1])
    assert affinities(strengths[:, None] / (strengths[:, None] + strengths)) == pytest.approx(
        strengths
    )
    assert affinities(np.array([[0.5, 1], [0, 0.5]])) == pytest.approx([0.999, 0.001])


@pytest.mark.full
def test_stored_representations_are_those_of_the_sources_joined(sources):
    stored = f"data.representations=[{sources[0]},{sources[1]}]"
    job = harness.job(*brief("siamese"), "model.decoder_only=true", stored)
    assert all(name.startswith("head/") for name in job.network.weights)
    found = job.batches.at(1)[0]["representation"]
    images = harness.job(*brief("siamese")).batches.at(1)[0]["images"]
    source = harness.job(*brief("taskonomy_feedforward"), f"init.checkpoint={sources[1]}")
    with record("end_points") as seen:
        source.network({"image": images[:, 1]}, training=False)
    assert found.shape == (8, 2, 2, 2, 64)
    np.testing.assert_allclose(
        found[:, 1, ..., 32:], seen["end_points"]["representation"], atol=1e-5
    )


@pytest.mark.full
def test_a_study_reports_its_runs_and_continues(sources, tmp_path, capsys):
    settings = [*FAST, "logger=local", "hardware.threads=1", "-o", str(tmp_path)]
    arguments = [*map(str, sources), "--targets", "room_layout", *settings]
    assert transfer.main(arguments) == 0
    rows = list(csv.DictReader((tmp_path / "transfers.csv").read_text().splitlines()))
    assert [row["source"] for row in rows] == ["vanishing_point", "room_layout", "pixels"]
    for row in rows:
        metrics = Run(tmp_path / f"{row['source']}__room_layout").state["metrics"]
        assert float(row["loss"]) == pytest.approx(metrics["test/losses/total"], rel=1e-4)
        assert float(row["value"]) == pytest.approx(metrics["test/rotation_degrees"], rel=1e-4)
        assert 0 <= float(row["quality"]) <= 1
    wins = np.loadtxt(tmp_path / "win_rates.csv", delimiter=",", skiprows=1, usecols=(2, 3, 4))
    np.testing.assert_allclose(wins + wins.T, 1, atol=1e-5)
    assert [float(row["gain"]) for row in rows[:2]] == wins[:2, 2].tolist()
    assert float(rows[0]["affinity"]) == pytest.approx(wins[0, 1].clip(0.001, 0.999), abs=1e-5)
    assert Image.open(tmp_path / "affinity.png").height == 88

    kept = tmp_path / "vanishing_point__room_layout"
    before = (kept / "run.json").read_bytes(), (tmp_path / "transfers.csv").read_bytes()
    shutil.rmtree(tmp_path / "pixels__room_layout")
    assert transfer.main(arguments) == 0
    assert before == ((kept / "run.json").read_bytes(), (tmp_path / "transfers.csv").read_bytes())
    capsys.readouterr()
    assert evaluate.main([str(kept), "--json", "hardware.threads=1"]) == 0
    found = json.loads(capsys.readouterr().out)["test/centre_metres"]
    assert found == pytest.approx(Run(kept).state["metrics"]["test/centre_metres"], rel=1e-5)
    with pytest.raises(UserError, match="study with other settings"):
        transfer.main([*arguments, "seed=1"])
    with pytest.raises(UserError, match="no encoder to transfer from"):
        transfer.main([str(kept)])
    with pytest.raises(UserError, match="another split of the transfers' images"):
        transfer.main([*arguments[:-2], "data.rooms=9", "-o", str(tmp_path / "other")])
    with pytest.raises(UserError, match="cannot be learnt from stored representations"):
        transfer.main([str(sources[0]), "--targets", "jigsaw"])


@pytest.mark.full
def test_a_run_refuses_a_source_that_has_changed(sources, train, tmp_path):
    source = Run(shutil.copytree(sources[0], tmp_path / "source"))
    reading = ("model.decoder_only=true", f"data.representations={source.path}")
    run = train(*brief("taskonomy_feedforward"), *FAST, *reading)
    harness.resume(source, "trainer.steps=3")
    with pytest.raises(UserError, match="other encoders than the run was trained on"):
        evaluate.main([str(run.path), "hardware.threads=1"])
