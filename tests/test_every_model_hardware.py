"""For every model, compiling, determinism and precision change nothing but the rounding."""

import pytest

from harness import config_options, shallow, train_all

pytestmark = pytest.mark.full

SETTINGS = (
    *("trainer.steps=3", "model.dropout=0", "optimizer=sgd", "optimizer.accumulate=4"),
    *("collections=none", "logger.samples=0"),
)
DETERMINISTIC = ("hardware.deterministic=true", "hardware.xla=true", "collections=norms")
MODELS = config_options("model")


@pytest.fixture(scope="module")
def deterministic(tmp_path_factory):
    """In other processes, since that cannot be turned off again. One would run out of time."""
    folder, runs = tmp_path_factory.mktemp("deterministic"), {}
    for some in (MODELS[first::3] for first in range(3)):
        runs |= train_all(
            "cpu", {m: (*shallow(m), *SETTINGS, *DETERMINISTIC) for m in some}, folder
        )
    return runs


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("extra", "tolerance"),
    [
        ("hardware.fast_cpu_ops=false", 1e-4),
        ("hardware.precision=mixed_bfloat16 hardware.xla=true", 0.05),
        ("hardware.precision=mixed_float16 hardware.loss_scale=256", 0.02),
    ],
)
def test_a_setting_changes_only_rounding(model, extra, tolerance, train, deterministic):
    """The first setting takes a GPU's plain ops. It checks XLA with determinism as closely."""
    found = train(*shallow(model), *SETTINGS, *extra.split()).curve("losses/total")
    assert found == pytest.approx(deterministic[model].curve("losses/total"), rel=tolerance)
