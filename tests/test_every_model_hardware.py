"""For every model, compiling, determinism and precision change nothing but the rounding."""

from functools import cache

import pytest

import harness
from harness import brief, config_options, train_all

pytestmark = pytest.mark.full

SETTINGS = (
    *("trainer.steps=3", "model.dropout=0", "optimizer=sgd", "optimizer.accumulate=4"),
    *("collections=none", "logger.samples=0"),
)
MODELS = config_options("model")


@pytest.fixture(scope="module")
def plain_losses(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return cache(lambda m: harness.train(folder / m, *brief(m), *SETTINGS).curve("losses/total"))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("extra", "tolerance"),
    [
        ("hardware.xla=true collections=norms", 1e-4),
        ("hardware.precision=mixed_bfloat16 hardware.xla=true", 0.05),
        ("hardware.precision=mixed_float16 hardware.loss_scale=256", 0.02),
    ],
)
def test_a_setting_changes_only_rounding(model, extra, tolerance, train, plain_losses):
    found = train(*brief(model), *SETTINGS, *extra.split()).curve("losses/total")
    assert found == pytest.approx(plain_losses(model), rel=tolerance)


def test_determinism_changes_only_rounding(tmp_path, plain_losses):
    """In a process of its own, since it cannot be turned off again."""
    cases = {model: (*brief(model), *SETTINGS, "hardware.deterministic=true") for model in MODELS}
    for model, run in train_all("cpu", cases, tmp_path).items():
        assert run.curve("losses/total") == pytest.approx(plain_losses(model), rel=1e-4), model
