"""The results that the docs state. These take minutes each."""

import pytest

from harness import Run, config_options, finish, start

pytestmark = pytest.mark.slow


def accuracy_of(folder, *overrides):
    finish(start(*overrides, "logger=local", f"hydra.run.dir={folder}"))
    return Run(folder).state["metrics"]["test/accuracy"]


@pytest.mark.parametrize("model", [m for m in config_options("model") if m.startswith("vqa_")])
def test_every_vqa_model_learns_easy_vqa(model, tmp_path):
    assert accuracy_of(tmp_path, f"model={model}") >= (0.95 if model == "vqa_recurrent" else 0.90)


@pytest.mark.parametrize(("name", "target"), [("daquar", 0.24), ("vqa_rad", 0.50)])
def test_recipes_beat_the_question_alone(name, target, real_data, tmp_path):
    assert accuracy_of(tmp_path, f"experiment={name}", f"data.root={real_data / name}") >= target
