import numpy as np
import pytest

import harness
from normscope import UserError
from normscope.runs.checkpoints import write_checkpoint
from normscope.runs.progress import Progress
from normscope.runtime import freezing
from normscope.runtime.arrays import read_arrays
from toy_family import ToyData, ToySplit


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return harness.train(
        tmp_path_factory.mktemp("source"),
        "seed=5",
        "optimizer.ema_decay=0.5",
        "trainer.eval_every=2",
        "trainer.monitor_mode=max",
    )


def first_weights(*overrides):
    return read_arrays(harness.job(*overrides).network.weights)


def test_best_last_ema_and_single_files_load(source):
    best, init = source.state["best_step"], f"init.checkpoint={source.path}"
    assert best < 6
    np.testing.assert_equal(first_weights(init), source.arrays("model/", best))
    np.testing.assert_equal(first_weights(init, "init.which=last"), source.arrays("model/"))
    np.testing.assert_equal(
        first_weights(f"init.checkpoint={source.checkpoints[6]}", "init.weights=ema"),
        source.arrays("model/") | source.arrays("ema/"),
    )


def test_patterns_choose_what_loads(source):
    found = first_weights(
        f"init.checkpoint={source.checkpoints[6]}", "init.include=[h*]", "init.exclude=['*/bias']"
    )
    loaded = {name: source.arrays("model/")[name] for name in ("hidden/kernel", "head/kernel")}
    np.testing.assert_equal(found, first_weights() | loaded)


def test_prefixes_are_renamed_and_every_variable_is_accounted_for(tmp_path, train, capsys):
    stored = {
        "model/tower/kernel": np.ones((6, 8), np.float32),
        "model/towers/kernel": np.ones(1, np.float32),
        "model/head/bias": np.ones(7, np.float32),
    }
    write_checkpoint(tmp_path, stored, Progress())
    init = (f"init.checkpoint={tmp_path}/step-00000000.safetensors", "init.rename=[tower:hidden]")
    run = train(*init, "trainer.freeze=hidden", "trainer.steps=1")
    np.testing.assert_equal(run.arrays("model/")["hidden/kernel"], 1)
    out = capsys.readouterr().out
    assert "1 loaded: hidden/kernel" in out
    assert "6 left fresh: embedding/embeddings" in out
    assert "1 unused: towers/kernel" in out
    assert "1 of another shape: head/bias ([7] in the checkpoint, [3] here)" in out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["init.include=hidden", "model.hidden_dim=4"], "loads nothing"),
        (["init.include=hiden"], "Did you mean hidden"),
        (["init.rename=[hiden:x]"], "Did you mean hidden"),
        (["init.assets=true"], "stores no vocabulary"),
    ],
)
def test_loading_nothing_is_an_error(overrides, message, source):
    with pytest.raises(UserError, match=message):
        harness.job(f"init.checkpoint={source.path}", *overrides)


def test_ema_weights_must_exist(train):
    with pytest.raises(UserError, match="no EMA weights"):
        harness.job(f"init.checkpoint={train('trainer.steps=1').path}", "init.weights=ema")


@pytest.mark.parametrize(
    "choice", ["trainer.train_only=[head]", "trainer.freeze=[embedding,hidden,norm]"]
)
def test_frozen_layers_keep_their_weights_and_statistics(choice, source, train):
    run = train(
        f"init.checkpoint={source.checkpoints[6]}",
        choice,
        "optimizer=adamw",
        "optimizer.weight_noise=1",
    )
    before, after = source.arrays("model/"), run.arrays("model/")
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"head/kernel", "head/bias"}


def test_an_optimizer_that_copies_the_weights_copies_the_loaded_ones(train):
    source = train("seed=1")
    optimizer = ("optimizer._target_=keras.optimizers.ScheduleFreeAdamW", "trainer.steps=1")
    run = train(f"init.checkpoint={source.path}", *optimizer, "optimizer.learning_rate=1e-6")
    kernels = [r.arrays("model/")["head/kernel"] for r in (run, source)]
    np.testing.assert_allclose(*kernels, atol=1e-5)


def test_training_reads_the_splits_that_precompute_leaves(monkeypatch):
    other = ToySplit(16, seed=9)
    monkeypatch.setattr(freezing, "frozen_backbone", lambda _: "a frozen backbone")
    monkeypatch.setattr(ToyData, "precompute", lambda data, _: data.splits.update(train=other))
    targets = harness.job().batches.at(1)[0]["target"]
    np.testing.assert_array_equal(np.sort(targets, axis=0), np.sort(other.arrays["target"], axis=0))
