"""Jobs share an import of TensorFlow, and are otherwise like commands of their own."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import harness
from harness import Run, finish, start_warm
from normscope.runs.sweep import SweepDirectory, SweepJob
from normscope.sweeps.fork_server import shut_down
from normscope.sweeps.job import run_job

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("warm_jobs")]

# It ends each job before any training.
SPY = """
import atexit, json, os, pathlib, shlex, time
from normscope import UserError

left_open = open(os.environ["WANDB_NAME"], "w")

def compiling(factor):
    import tensorflow as tf
    result = tf.function(lambda x: x * factor, jit_compile=True)(tf.constant(7.0))
    folder = pathlib.Path(shlex.split(os.environ["TF_XLA_FLAGS"])[0].partition("=")[2])
    compiled = {str(file): file.stat().st_mtime_ns for file in folder.iterdir()}
    return {"result": float(result), "compiled": compiled}

def make(victim=None, signal=None, factor=None):
    seen = {"job": os.getpid(), "server": os.getppid(), "gpu": os.getenv("CUDA_VISIBLE_DEVICES")}
    seen |= compiling(factor) if factor else {}
    atexit.register(json.dump, seen | {"colour": os.getenv("COLOUR")}, left_open)
    if signal:
        os.kill(victim or os.getppid(), signal)
        time.sleep(60)
    raise UserError("The spy has seen enough.")
"""


@pytest.fixture
def sweep(tmp_path):
    """Its jobs work in a folder other than the caller's."""
    (tmp_path / "spy.py").write_text(SPY)
    np.savez(tmp_path / "data.npz", x_train=np.eye(40), y_train=np.arange(40) % 2)
    sweep = SweepDirectory(tmp_path)
    plan, spied = sweep.new_plan([], None), ["model.factory=spy.make", "data.root=data.npz"]
    overrides = harness.overrides_for("model=keras", "data=arrays", *spied)
    plan.working_dir = str(tmp_path)
    plan.jobs = [
        SweepJob(number=n, directory=str(n), name=f"seen{n}", overrides=overrides) for n in range(4)
    ]
    sweep.write(plan)
    yield sweep
    shut_down()


def seen_by(sweep, number):
    return json.loads((sweep.path / f"seen{number}").read_text())


def assert_ends(pid):
    deadline = time.monotonic() + 20
    try:
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    except psutil.NoSuchProcess:
        pass


def test_jobs_share_a_server_until_the_environment_changes(sweep, monkeypatch):
    run_job(sweep, 0, shown=False, gpus=["5"])
    run_job(sweep, 1, shown=False)
    monkeypatch.setenv("COLOUR", "red")
    run_job(sweep, 2, shown=False)
    first, second, third = (seen_by(sweep, number) for number in range(3))
    assert first["server"] == second["server"] != third["server"]
    assert first["job"] != second["job"]
    assert (first["gpu"], second["gpu"], third["colour"]) == ("5", "", "red")
    assert Run(sweep.path / "1").state["error"] == "The spy has seen enough."
    assert sweep.log_path(sweep.plan().jobs[0]).read_text().count("seen enough") == 1
    assert_ends(first["server"])
    shut_down()
    assert_ends(third["server"])


def test_later_jobs_find_the_same_computation_compiled(sweep, monkeypatch):
    for number, factor in enumerate([2, 2, 3]):
        run_job(sweep, number, shown=False, further=[f"model.arguments.factor={factor}"])
    first, second, third = seen = [seen_by(sweep, number) for number in range(3)]
    assert [each["result"] for each in seen] == [14, 14, 21]
    assert first["compiled"] and second["compiled"] == first["compiled"]
    assert len(third["compiled"]) == len(first["compiled"]) + 1
    assert all(Path(file).exists() for file in third["compiled"])
    monkeypatch.setattr("normscope.sweeps.fork_server._MOST_COMPILED_BYTES", 0)
    run_job(sweep, 3, shown=False)
    assert not any(Path(file).exists() for file in third["compiled"])
    shut_down()
    assert not Path(next(iter(first["compiled"]))).parents[1].exists()


def test_ctrl_c_ends_the_job_and_then_reaches_the_caller(sweep, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    further = [f"model.arguments.victim={os.getpid()}", f"model.arguments.signal={signal.SIGINT:d}"]
    with pytest.raises(KeyboardInterrupt):
        run_job(sweep, 0, shown=False, further=further)
    assert Run(sweep.path / "0").state["status"] == "interrupted"


def test_a_killed_server_fails_its_job_and_is_replaced(sweep):
    run_job(sweep, 0, shown=False, further=[f"model.arguments.signal={signal.SIGKILL:d}"])
    run_job(sweep, 1, shown=False)
    assert Run(sweep.path / "0").state["error"].startswith("Killed by SIGKILL")
    assert Run(sweep.path / "1").state["error"] == "The spy has seen enough."


def test_the_server_ends_when_its_owner_is_killed(sweep):
    code = f"""
import os
from normscope.runs.sweep import SweepDirectory
from normscope.sweeps.job import run_job
run_job(SweepDirectory({str(sweep.path)!r}), 0, shown=False)
os.kill(os.getpid(), 9)
"""
    (temporary := sweep.path / "temporary").mkdir()
    process = start_warm(code, script="-c", env={"TMPDIR": str(temporary)})
    finish(process, exit_code=-signal.SIGKILL)
    assert_ends(seen_by(sweep, 0)["server"])
    assert not list(temporary.glob("normscope-*"))


def test_no_module_touches_a_device_as_it_is_imported():
    """The server imports whichever its jobs have used, and CUDA does not survive a fork."""
    code = """
import importlib, pkgutil, normscope
from tensorflow.python.eager.context import context
for module in pkgutil.walk_packages(normscope.__path__, "normscope."):
    if module.name != "normscope.__main__":
        importlib.import_module(module.name)
        assert context()._physical_devices is None, module.name
"""
    finish(start_warm(code, script="-c"))
