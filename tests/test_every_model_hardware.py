"""Compiling, determinism and precision change nothing but the rounding."""

from functools import cache

import numpy as np
import pytest
from PIL import Image

from harness import BRIEF, EACH_KIND_OR_SLOW, FEWER_LAYERS, shallow, train_all

pytestmark = pytest.mark.full

SETTINGS = (
    *("trainer.steps=3", "model.dropout=0", "optimizer=sgd", "optimizer.accumulate=4"),
    *("collections=none", "logger.samples=0"),
)
DETERMINISTIC = ("hardware.deterministic=true", "hardware.xla=true", "collections=norms")
PAIRS = "siamese_pairs"


@pytest.fixture(scope="module")
def overrides_of(tmp_path_factory):
    """No model's own loss compares examples, but that of pairs from a folder of classes does."""
    folder, random = tmp_path_factory.mktemp("classes"), np.random.default_rng(0)
    for label, number in np.ndindex(20, 2):
        (folder / str(label)).mkdir(exist_ok=True)
        pixels = random.integers(128, size=(16, 16, 3)) + 6 * label
        Image.fromarray(pixels.astype(np.uint8)).save(folder / str(label) / f"{number}.png")
    pairs = (
        *("model=siamese", *FEWER_LAYERS["siamese"], *BRIEF, "loss=in_batch"),
        *("data=image_folder", f"data.root={folder}", "data.image_size=16"),
    )
    return lambda model: (*(pairs if model == PAIRS else shallow(model)), *SETTINGS)


@pytest.fixture(scope="module")
def deterministic(overrides_of, tmp_path_factory):
    """In another process, since that cannot be turned off again."""
    folder = tmp_path_factory.mktemp("deterministic")

    @cache
    def run(model):
        return train_all("cpu", {model: (*overrides_of(model), *DETERMINISTIC)}, folder)[model]

    return run


@pytest.mark.parametrize("model", [*EACH_KIND_OR_SLOW, PAIRS])
@pytest.mark.parametrize(
    ("extra", "tolerance"),
    [
        ("hardware.fast_cpu_ops=false", 1e-4),
        ("hardware.precision=mixed_bfloat16 hardware.xla=true", 0.05),
        ("hardware.precision=mixed_float16 hardware.loss_scale=256", 0.02),
    ],
)
def test_a_setting_changes_only_rounding(
    model, extra, tolerance, overrides_of, deterministic, tmp_path
):
    """The first setting takes a GPU's plain ops. It checks XLA with determinism as closely."""
    run = train_all("cpu", {model: (*overrides_of(model), *extra.split())}, tmp_path)[model]
    found = run.curve("losses/total")
    assert found == pytest.approx(deterministic(model).curve("losses/total"), rel=tolerance)
