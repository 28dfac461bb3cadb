"""The scores, files and pictures of refined results."""

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import harness
from normscope import UserError
from normscope.commands import evaluate

TURN = 0.02  # In radians.


def scored(data, scorer):
    """Feeds it the test walk in ragged batches, with a tilted depth and every motion turned."""
    windows, turn = data.windows["test"], Rotation.from_rotvec([0, 0, TURN])
    for indices in np.array_split(np.arange(len(windows)), 3):
        poses, depths = [], []
        for window in (windows[index] for index in indices):
            sources = np.delete(window.poses(), len(window.frames) // 2, axis=0)
            motions = np.linalg.inv(sources) @ window.target.pose
            angles = (turn * Rotation.from_matrix(motions[:, :3, :3])).as_euler("XYZ")
            poses.append(np.hstack([motions[:, :3, 3], angles]))
            depths.append(window.clip.read_depth(window.target.depth_path))
        disparities = np.linspace(0.75, 1.25, 64) / np.array(depths)
        outputs = {"pose": np.float32(poses), "disparity_0": np.float32(disparities)[..., None]}
        scorer.update(indices, data.splits["test"].load(indices, None), outputs)
    return scorer


@pytest.mark.parametrize(("length", "step"), [(3, 2), (5, 1)])
def test_spoilt_geometry_is_mended_and_its_own_scores_stay(length, step):
    settings = ("data.rooms=10", f"data.snippet_length={length}", f"data.frame_step={step}")
    data = harness.data_for("model=depth_pose", *settings)
    own, scorer = scored(data, data.scorer("test")), scored(data, data.final_scorer("test"))
    files, columns, metrics = scorer.files(), scorer.example_columns(), scorer.metrics()
    assert {k: v for k, v in metrics.items() if not k.startswith("refined/")} == own.metrics()
    assert metrics["step_rotation_degrees"] > 0.5 * np.degrees(TURN)
    for name in ("abs_rel", "step_rotation_degrees", "photometric_error"):
        assert metrics[f"refined/{name}"] < metrics[name] / 2, name
    assert None not in columns["refined/abs_rel"]

    name = "trajectories/test_0_from_0"
    assert files[f"{name}.kitti.txt"] == own.files()[f"{name}.kitti.txt"]
    ours, truth = (
        Rotation.from_quat(np.loadtxt(files[f"{name}.{kind}.tum.txt"].splitlines())[:, 4:])
        for kind in ("refined", "truth")
    )
    errors = (ours[:-1].inv() * ours[1:]).inv() * (truth[:-1].inv() * truth[1:])
    expected = np.degrees(errors.magnitude()).mean()
    assert metrics["refined/step_rotation_degrees"] == pytest.approx(expected, abs=1e-3)


def test_only_the_test_pass_refines_and_evaluate_repeats_it(tmp_path, capsys):
    run = harness.trained("depth_pose")
    assert {tag.partition("/")[0] for tag in run.tags if "/refined/" in tag} == {"test"}
    heights = [Image.open(run.path / "samples" / f"{n}-0.png").height for n in ("eval", "test")]
    assert heights[1] > heights[0] + 192  # A third row of panels.

    capsys.readouterr()
    arguments = [f"--predictions={tmp_path / 'again'}", "trainer.eval_batches=1"]
    assert evaluate.main([str(run.path), *arguments, "hardware.threads=1"]) == 0
    again = harness.table_in(tmp_path / "again" / "examples.csv")
    assert again["refined/abs_rel"] == run.examples["refined/abs_rel"]
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["result", "value", "refined", "baseline"] in rows
    (cells,) = (row[1:] for row in rows if row[:1] == ["test/abs_rel"])
    expected = [run.state["metrics"][f"test/{n}abs_rel"] for n in ("", "refined/", "baseline/")]
    assert harness.numbers(cells) == pytest.approx(expected, abs=1e-4)


def test_refinement_can_be_turned_off_and_pairs_refuse_it():
    data = harness.data_for("model=depth_pose", "data.rooms=10", "data.refine=false")
    assert not any("refined" in name for name in scored(data, data.final_scorer("test")).metrics())
    with pytest.raises(UserError, match="only snippets are refined"):
        harness.data_for("model=layered_scene", "data.rooms=10", "data.refine=true")
