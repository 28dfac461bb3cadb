"""The results that the docs state. These take minutes each."""

import json

import pytest

from harness import Run, config_options, finish, start

pytestmark = pytest.mark.slow


def results_of(folder, *overrides):
    finish(start(*overrides, "logger=local", f"hydra.run.dir={folder}"))
    if len(overrides) == 1 and overrides[0].startswith("model="):  # A model at its defaults.
        assert json.loads((folder / "diagnosis.json").read_text()) == []
    metrics = Run(folder).state["metrics"]
    return {tag[5:]: value for tag, value in metrics.items() if tag.startswith("test/")}


@pytest.mark.parametrize("model", [m for m in config_options("model") if m.startswith("vqa_")])
def test_every_vqa_model_learns_easy_vqa(model, tmp_path):
    target = 0.95 if model == "vqa_recurrent" else 0.90
    assert results_of(tmp_path, f"model={model}")["accuracy"] >= target


@pytest.mark.parametrize(
    ("model", "task", "metric"),
    [
        ("taskonomy_feedforward", "vanishing_point", "angle_degrees"),
        ("siamese", "fix_pose", "rotation_degrees"),
        ("taskonomy_dense", "rgb2sfnorm", "angle_degrees"),
    ],
)
def test_taskonomy_models_beat_the_constant(model, task, metric, tmp_path):
    constant = results_of(tmp_path / "constant", "model=constant", f"data.task={task}")
    assert results_of(tmp_path / "model", f"model={model}")[metric] <= 0.7 * constant[metric]


@pytest.mark.parametrize(
    ("model", "shares"),
    [
        ("depth_pose", {"abs_rel": 0.7, "snippet_ate": 1}),
        ("layered_scene", {"abs_rel": 0.5, "synthesis_error": 1}),
    ],
)
def test_depth_models_beat_their_baselines(model, shares, tmp_path):
    results = results_of(tmp_path, f"model={model}")
    for metric, share in shares.items():
        assert results[metric] < share * results[f"baseline/{metric}"]
    if model == "depth_pose":
        assert results["refined/abs_rel"] <= 0.04
        assert results["refined/step_rotation_degrees"] <= 0.25
        assert results["refined/trajectory_ate"] <= results["trajectory_ate"] / 2


@pytest.mark.parametrize(
    ("recipe", "folder", "metric", "low", "high"),
    [
        ("daquar", "daquar", "accuracy", 0.24, 1),
        ("vqa_rad", "vqa_rad", "accuracy", 0.399, 1),  # It must beat the question alone.
        ("omniglot", "omniglot", "one_shot_accuracy", 0.93, 1),
        ("omniglot_turns", "omniglot", "one_shot_accuracy", 0.94, 1),
        ("nyu_depth", "nyu_v2", "abs_rel", 0, 0.31),
        ("kitti_drive", "kitti_raw", "abs_rel", 0, 0.25),
        ("daquar_words", "daquar", "accuracy", 0.23, 1),
        ("daquar_pretrained", "daquar", "accuracy", 0.26, 1),
        ("vqa_rad_pretrained", "vqa_rad", "accuracy", 0.399, 1),
        ("vqa_rad_pretrained data.protocol=published", "vqa_rad", "accuracy", 0.68, 1),
        ("nyu_depth_pretrained", "nyu_v2", "abs_rel", 0, 0.16),
        ("kitti_pretrained", "kitti_raw", "abs_rel", 0, 0.2),
        ("maml_omniglot", "omniglot", "accuracy", 0.88, 1),
    ],
)
def test_recipes_give_their_results(recipe, folder, metric, low, high, real_data, tmp_path):
    results = results_of(
        tmp_path, *f"experiment={recipe}".split(), f"data.root={real_data / folder}"
    )
    assert low <= results[metric] <= high


@pytest.mark.parametrize(
    ("overrides", "metric", "low", "high"),
    [
        ("model=vqa_recurrent head=words trainer.steps=2000", "accuracy", 0.95, 1),
        ("model=maml", "mse", 0, 0.7),
        ("model=learned_optimizer", "loss_at_20", 0, 0.25),
    ],
)
def test_options_give_their_results(overrides, metric, low, high, tmp_path):
    assert low <= results_of(tmp_path, *overrides.split())[metric] <= high
