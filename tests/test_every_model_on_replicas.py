"""Every model gives the same numbers on one device, two replicas and two worker processes."""

from functools import cache

import pytest

import harness
from harness import MODEL_KINDS, assert_agree, config_options, shallow, train_all

pytestmark = pytest.mark.full

SETTINGS = (
    *("optimizer=sgd", "optimizer.learning_rate=0.003", "optimizer.clip_global_norm=0.5"),
    *("model.dropout=0", "trainer.steps=20", "logger.samples=0"),
    "collections.every=1",  # Every step is compared in full, and only one kind of step is traced.
)
MODELS = config_options("model")


def overrides_of(model):
    """Refinement runs on no device, and its thresholds turn rounding into other pixels."""
    return (*shallow(model), *SETTINGS, *(["data.refine=false"] if model == "depth_pose" else []))


@pytest.fixture(scope="module")
def distributed(request, tmp_path_factory):
    """Trains the models whose tests were chosen, in one process for each strategy or worker."""

    @cache
    def runs(hardware):
        models = harness.chosen(request, "model", hardware=hardware)
        cases = {model: overrides_of(model) for model in models}
        return train_all(hardware, cases, tmp_path_factory.mktemp(hardware))

    return runs


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    return cache(lambda m: harness.train(folder / m, *overrides_of(m), "hardware=cpu"))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("hardware", ["cpu_mirrored", "multi_worker"])
def test_replicas_agree_with_one_device(hardware, model, distributed, alone):
    # Among a million ReLUs rounding flips a few, and each flip makes the gradient jump.
    jumpy = ("gradients/", "updates/", "dead_units/", "norms_max/", "eval/norms_max/")
    assert_agree(distributed(hardware)[model], alone(model), first_step_only=jumpy)


@pytest.mark.parametrize("model", [model for model in MODELS if model not in MODEL_KINDS])
def test_a_gpu_s_plain_ops_give_the_same_first_losses(model, alone, train):
    """test_every_model_hardware.py has the other models."""
    run = train(*overrides_of(model), "hardware.fast_cpu_ops=false", "collections=none")
    found, expected = (list(r.curve("losses/total").values())[:3] for r in (run, alone(model)))
    assert found == pytest.approx(expected, rel=1e-4)
