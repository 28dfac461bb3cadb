"""One device, two replicas and two worker processes give the same numbers."""

import signal
from functools import cache
from itertools import product

import numpy as np
import pytest

import harness
from harness import Run, arguments_for, assert_agree, finish, start_warm, train_all
from normscope.data.batches import TrainingBatches
from toy_family import ToySplit

SGD = (
    "optimizer=sgd",
    "optimizer.clip_global_norm=0.5",
    "model.dropout=0",
    "trainer.steps=20",
    "trainer.eval_every=10",
)
NO_NORM = (*SGD, "model.batch_norm=false")
ADDITIONS = ("model=toy_additions", "optimizer.groups.critic.learning_rate=0.01")
STRINGS = (
    *("model=toy_texts", f"model.corpus={harness.ROOT / 'tests/toy/reviews.txt'}"),
    *("loss._target_=toy_texts.AlikeByCity", "loss.spec.takes=[prediction/score,city]"),
    *("collections.names=[gradients]", "trainer.steps=1", "optimizer.clip_global_norm=0.5"),
)
EXTRAS = (
    "optimizer.gradient_noise=0.01",
    "optimizer.weight_noise=10",
    "optimizer.weight_decay_loss=0.01",
    "optimizer.ema_decay=0.5",
    "model.penalties=true",
)
OF_COMPILE = (
    *("optimizer.like_fit=true", "optimizer.clip_value=0.2"),
    *("optimizer.update_every=2", "optimizer.ema_overwrite_every=3"),
)
NARROWER = "optimizer.base_model=[model.hidden_dim=4]"
LAST_OF_STEP_3 = TrainingBatches(ToySplit(100, 1), seed=0, batch_size=16).indices(3)[-1]
AGREEING = {
    "plain": (*SGD, "collections=full"),
    "extras": (*SGD, *EXTRAS, *OF_COMPILE, "optimizer.accumulate=4", NARROWER),
    "in_batch": (*SGD, "loss=toy_in_batch", "optimizer.accumulate=2"),
    "xla_loop": (*NO_NORM, *EXTRAS, "hardware.xla=true", "optimizer.accumulate=4"),
    "xla_in_batch": (*NO_NORM, "hardware.xla=true", "loss=toy_in_batch"),
    "additions": (*SGD, *EXTRAS[:-1], *ADDITIONS, "optimizer.accumulate=4"),
    "xla_additions": (*SGD, *ADDITIONS, "hardware.xla=true", "optimizer.accumulate=2"),
    "geometry": (
        *SGD,
        "collections.names=[gradients,rms,changes,spectra]",
        "optimizer.accumulate=2",
    ),
    "gpu_ops": (*SGD, "hardware.fast_cpu_ops=false"),
    "strings": (*STRINGS, "optimizer.accumulate=2"),
    "eager": (*SGD, "hardware.eager=true", "trainer.steps=3"),
}
OTHERS = {
    "adam": (*SGD, "optimizer=adam", NARROWER),
    "dropout": (
        "collections.names=[kept]",
        "trainer.batch_size=2",
        "model.dropout=0.5",
        "model.hidden_dim=1",
        "trainer.steps=40",
    ),
    "own_noise": (
        *("model._target_=toy_family.DrawingModel", "loss._target_=toy_family.DrawingLoss"),
        *("collections.names=[kept]", "trainer.batch_size=2", "trainer.steps=40"),
    ),
    "overflow": (
        *SGD,
        "hardware.precision=mixed_float16",
        "hardware.loss_scale=64",
        "optimizer.accumulate=2",
        "optimizer.ema_decay=0.5",
        f"data.huge_example={LAST_OF_STEP_3}",
        "trainer.steps=4",
        "trainer.checkpoint_every=1",
    ),
    "float16_additions": (
        *(*SGD, *ADDITIONS),
        *("hardware.precision=mixed_float16", "hardware.loss_scale=256"),
    ),
    "bfloat16": (*SGD, "hardware.precision=mixed_bfloat16"),
}
CASES = AGREEING | OTHERS


def tier_of(hardware, case):
    return "quick" if (hardware, case) == ("cpu_mirrored", "plain") else "full"


def on_replicas_and_workers(*cases):
    marks = {"quick": (), "full": pytest.mark.full}
    pairs = product(("cpu_mirrored", "multi_worker"), cases)
    parameters = [pytest.param(*pair, marks=marks[tier_of(*pair)]) for pair in pairs]
    return pytest.mark.parametrize(("hardware", "case"), parameters)


@pytest.fixture(scope="module")
def runs_of_tier(tmp_path_factory):
    @cache
    def runs(hardware, tier):
        cases = {case: CASES[case] for case in CASES if tier_of(hardware, case) == tier}
        return train_all(hardware, cases, tmp_path_factory.mktemp(hardware))

    return runs


@pytest.fixture
def distributed(hardware, case, runs_of_tier):
    return runs_of_tier(hardware, tier_of(hardware, case))[case]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    return cache(lambda case: harness.train(folder / case, *CASES[case], "hardware=cpu"))


@on_replicas_and_workers(*AGREEING)
def test_replicas_agree_with_one_device(case, distributed, alone):
    assert alone(case).curve("gradients/global")[1] > 0.5, "clipping is active"
    assert_agree(distributed, alone(case))
    found, expected = distributed.examples, alone(case).examples
    assert found["example"] == expected["example"]
    losses = (harness.numbers(table["loss"]) for table in (found, expected))
    np.testing.assert_allclose(*losses, rtol=1e-3, atol=1e-4, equal_nan=False)


@on_replicas_and_workers("adam")
def test_adam_agrees_on_losses(distributed, alone):
    expected = alone("adam").curve("losses/total")
    assert distributed.curve("losses/total") == pytest.approx(expected, abs=1e-4)


@on_replicas_and_workers("bfloat16")
def test_bfloat16_stays_near_float32(distributed, alone):
    found, exact = distributed.curve("losses/total"), alone("plain").curve("losses/total")
    assert found == pytest.approx(exact, rel=0.03)
    assert found != pytest.approx(exact, rel=1e-4)


@on_replicas_and_workers("float16_additions")
def test_groups_streams_and_the_context_bear_loss_scaling(distributed, alone):
    found, exact = distributed, alone("xla_additions")
    for tag in ("losses/total", "weights/loss/critic/kernel", "gradients/loss/critic/kernel"):
        assert found.curve(tag) == pytest.approx(exact.curve(tag), rel=0.03)


@on_replicas_and_workers("dropout")
def test_dropout_masks_differ_between_replicas(distributed):
    # Each replica keeps its one unit (2) or drops it (0), so a mean of 1 means that they differ.
    assert set(distributed.curve("kept/units").values()) == {0, 1, 2}


@on_replicas_and_workers("own_noise")
def test_noise_without_a_seed_generator_differs_between_replicas(distributed):
    assert set(distributed.curve("kept/coin").values()) == {0, 0.5, 1}


@on_replicas_and_workers("overflow")
def test_an_overflow_on_the_last_replica_skips_the_step_on_all(distributed):
    run = distributed
    assert run.curve("optimizer/skipped_steps") == {1: 0, 2: 0, 3: 1, 4: 1}
    assert run.curve("optimizer/loss_scale") == {1: 64, 2: 64, 3: 64, 4: 32}
    for prefix in ("model/", "optimizer/", "ema/"):
        np.testing.assert_equal(run.arrays(prefix, step=3), run.arrays(prefix, step=2))
    assert np.isfinite(run.curve("gradients/global")[4])


@pytest.mark.full
def test_an_in_batch_loss_sees_the_whole_batch_under_accumulation(train):
    whole = train(*NO_NORM, "loss=toy_in_batch")
    sliced = train(*NO_NORM, "loss=toy_in_batch", "optimizer.accumulate=4")
    for tag in ("losses/in_batch", "gradients/global", "weights/global"):
        assert sliced.curve(tag) == pytest.approx(whole.curve(tag), abs=1e-4)


@pytest.mark.full
def test_the_extra_pass_of_an_in_batch_loss_leaves_batch_norm_alone(train):
    one_step = ("trainer.steps=1", "optimizer.accumulate=2")
    previewed, plain = train(*one_step, "loss=toy_in_batch"), train(*one_step)
    np.testing.assert_equal(
        previewed.arrays("model/norm/moving"), plain.arrays("model/norm/moving")
    )


@pytest.mark.full
def test_batch_norm_under_xla_on_replicas_is_refused_with_a_way_out(tmp_path):
    arguments = arguments_for(tmp_path / "run", "hardware=cpu_mirrored", "hardware.xla=true")
    _, err = finish(start_warm(*arguments), exit_code=2)
    assert "Set hardware.xla=false" in err


@pytest.mark.full
def test_a_signal_to_one_worker_stops_both_and_they_resume_exactly(tmp_path):
    settings = ("hardware=multi_worker", "trainer.steps=20", "optimizer.ema_decay=0.5")

    def both(arguments, exit_code=0, second=None):
        environments = harness.worker_environments()
        environments[1] |= second or {}
        for process in [start_warm(*arguments, env=env) for env in environments]:
            finish(process, exit_code)

    run = Run(tmp_path / "stopped")
    both(arguments_for(run.path, *settings), 128 + signal.SIGTERM, {"TOY_SIGNAL": "SIGTERM:10"})
    assert run.state["status"] == "interrupted"
    both([f"resume={run.path}"])
    both(arguments_for(tmp_path / "straight", *settings))
    harness.assert_identical(run, Run(tmp_path / "straight"))


@pytest.mark.full
def test_workers_find_each_other_from_slurm_variables(tmp_path, alone):
    step = {
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_STEP_TASKS_PER_NODE": "2",
    }
    port = f"hardware.slurm_port={harness.free_ports(1)[0]}"
    arguments = arguments_for(tmp_path, *AGREEING["plain"], "hardware=multi_worker", port)
    for process in [start_warm(*arguments, env=step | {"SLURM_PROCID": rank}) for rank in "01"]:
        finish(process)
    assert_agree(Run(tmp_path), alone("plain"))
