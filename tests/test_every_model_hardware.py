"""Compiling, determinism and precision change nothing but the rounding."""

import numpy as np
import pytest
from PIL import Image

import harness
from harness import BRIEF, EACH_KIND_OR_SLOW, FEWER_LAYERS, shallow, train_all

pytestmark = pytest.mark.full

SETTINGS = (
    *("trainer.steps=3", "model.dropout=0", "optimizer=sgd", "optimizer.accumulate=4"),
    *("collections=none", "logger.samples=0"),
)
VARIANTS = {
    "plain_ops": ("hardware.fast_cpu_ops=false",),
    "bfloat16": ("hardware.precision=mixed_bfloat16", "hardware.xla=true"),
    "float16": ("hardware.precision=mixed_float16", "hardware.loss_scale=256"),
    "deterministic": ("hardware.deterministic=true", "hardware.xla=true", "collections=norms"),
}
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
def losses(request, overrides_of, tmp_path_factory):
    """In another process. Determinism comes last, since it cannot be turned off again."""
    cases = {
        f"{model}-{name}": (*overrides_of(model), *extra)
        for name, extra in VARIANTS.items()
        for model in harness.chosen(request, "model")
    }
    runs = train_all("cpu", cases, tmp_path_factory.mktemp("runs"))
    return {name: run.curve("losses/total") for name, run in runs.items()}


@pytest.mark.parametrize("model", [*EACH_KIND_OR_SLOW, PAIRS])
@pytest.mark.parametrize(
    ("variant", "tolerance"), [("plain_ops", 1e-4), ("bfloat16", 0.05), ("float16", 0.02)]
)
def test_a_setting_changes_only_rounding(model, variant, tolerance, losses):
    """The plain ops are those of a GPU. They check XLA with determinism as closely."""
    expected = losses[f"{model}-deterministic"]
    assert losses[f"{model}-{variant}"] == pytest.approx(expected, rel=tolerance)
