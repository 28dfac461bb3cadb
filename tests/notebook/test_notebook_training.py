"""`normscope.train` from a process that has used TensorFlow, as a notebook's kernel has."""

import os
import signal
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import harness
import normscope
from normscope.families.generic.factories import Factory

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("warm_jobs")]

SMALL = ("logger=local", "collections=none", "hardware.eager=true", "hardware.threads=2")
X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def interruptible():
    """As a kernel is. A shell's background job ignores SIGINT."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("interruptible")
def test_an_interrupted_cell_resumes_and_loads_and_leaves_the_kernel_alone(monkeypatch):
    @keras.saving.register_keras_serializable("cell")
    class Doubled(keras.Layer):
        def call(self, x):
            return 2 * x

    def make(input_shape):
        return keras.Sequential([keras.Input(input_shape), Doubled(), keras.layers.Dense(2)])

    def interrupt_at_the_first_step(text):
        shown.append(text)
        if text.startswith("step 1/"):
            signal.raise_signal(signal.SIGINT)

    def kernel():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, dict(os.environ), keras.config.dtype_policy().name, Path.cwd()

    np.savez("data.npz", x_train=X, y_train=X[:, 0] > 0)
    values = {"model.factory": make, "data.root": Path("data.npz"), "trainer.batch_size": 6}
    shown, before = [], kernel()
    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "write", interrupt_at_the_first_step)
        with pytest.raises(KeyboardInterrupt):
            normscope.train(SMALL, values, "trainer.steps=100000", model="keras", data="arrays")
    stopped = normscope.read("outputs")
    stored = harness.Run(stopped.path)
    assert stopped.status == "interrupted"
    step = stored.state["step"]
    assert list(stored.checkpoints) == [step]
    assert f"normscope.train(resume={str(stopped.path)!r})" in "".join(shown)

    run = normscope.train({"trainer.steps": step + 2}, resume=stopped)
    assert (run.status, run.path, stored.state["step"]) == ("finished", stopped.path, step + 2)
    assert run.final_metrics["test/accuracy"] == stored.state["metrics"]["test/accuracy"]
    assert kernel() == before
    weights = {name.rpartition("/")[2]: w for name, w in stored.arrays("model/").items()}
    model = normscope.load(run, checkpoint="last").model
    np.testing.assert_allclose(model(X), 2 * X @ weights["kernel"] + weights["bias"], atol=1e-5)
    saved = keras.saving.serialize_keras_object(model.layers[0])
    assert type(keras.saving.deserialize_keras_object(saved)) is Doubled


def test_a_diverged_run_is_returned():
    rate = {"optimizer": "sgd", "optimizer.learning_rate": 1e30, "trainer.steps": 5}
    run = normscope.train(SMALL, rate, model="toy", config_dir=harness.TOY_CONF)
    assert (run.status, run.findings[0]["kind"]) == ("diverged", "non_finite")


def test_a_refusal_and_an_error_in_the_users_code_are_raised(capsys):
    with pytest.raises(normscope.UserError, match=r"^model=kears .* Did you mean keras\?$"):
        normscope.train("model=kears")
    with pytest.raises(RuntimeError, match=r"failed\. ZeroDivisionError"):
        normscope.train(SMALL, {"data.factory": lambda: 1 / 0}, model="keras", data="dataset")
    assert "lambda: 1 / 0" in capsys.readouterr().out


def test_a_factorys_module_is_read_again_only_after_an_edit(tmp_path, monkeypatch):
    def made():
        return Factory("model", "reread.make", str(tmp_path), {})()

    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("reread.py").write_text("MADE = [1]\nmake = lambda: MADE")
    assert made() is made()
    Path("reread.py").write_text("MADE = [1, 2]\nmake = lambda: MADE")
    assert made() == [1, 2]
