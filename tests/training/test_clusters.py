"""SLURM's variables set by hand, stand-ins for nvidia-smi, and file systems without flock."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

import harness
from normscope.commands import train as train_command
from normscope.config import slurm
from normscope.config.gpus import visible_gpus
from normscope.errors import UserError
from normscope.runs import locking
from normscope.runs.directory import RunDirectory
from normscope.runs.sweep import SweepDirectory
from normscope.stop_requests import stop_requests
from normscope.sweeps.job import own_gpu


@pytest.fixture
def step(monkeypatch):
    def set_step(nodes, per_node, tasks, rank, **more):
        given = {"STEP_NODELIST": nodes, "STEP_TASKS_PER_NODE": per_node, "STEP_NUM_TASKS": tasks}
        for name, value in (given | {"PROCID": rank} | more).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return set_step


@pytest.mark.parametrize(
    ("listed", "hosts"),
    [
        ("node[9-10]", "node9 node10"),
        ("gpu[98-101]", "gpu98 gpu99 gpu100 gpu101"),
        ("z1,n[008-010,3]-ib,a", "z1 n008-ib n009-ib n010-ib n3-ib a"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
    ],
)
def test_hosts_keep_slurm_s_order(listed, hosts):
    assert slurm.expanded_hosts(listed) == hosts.split()


def test_each_task_gets_its_address_and_its_share_of_the_node_s_gpus(step):
    step("node[9-11]", "2(x2),1", 5, 3, NODEID=1, LOCALID=1)
    places = [(task.host, task.local_rank) for task in slurm.step_tasks()]
    assert places == [("node9", 0), ("node9", 1), ("node10", 0), ("node10", 1), ("node11", 0)]
    assert "abcd"[slurm.own_share(4)] == "cd"
    with pytest.raises(UserError, match="node10 has 3 GPUs for 2 tasks"):
        slurm.own_share(3)
    step("node[9-11]", "2(x2),1", 5, 3, GPUS_PER_TASK=2)
    assert "ab"[slurm.own_share(2)] == "ab"
    step("node[9-11]", "2(x2),1", 5, 3, NODEID=0)
    with pytest.raises(UserError, match="--distribution=block"):
        slurm.step_tasks()


@pytest.mark.full
def test_a_requeued_job_continues_its_own_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    settings = harness.overrides_for("trainer.steps=4", "trainer.checkpoint_every=2")
    command = [f"--config-dir={harness.TOY_CONF}", *settings]
    assert train_command.main(command) == 0
    (folder,) = (tmp_path / "outputs" / "toy").iterdir()
    straight = harness.Run(shutil.copytree(folder, tmp_path / "straight"))
    harness.Run(folder).rewind_to(2)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert train_command.main(command) == 0
    assert list(folder.parent.iterdir()) == [folder]
    harness.assert_identical(harness.Run(folder), straight)
    monkeypatch.setenv("SLURM_JOB_ID", "42")  # Another job, requeued before it had a run.
    assert train_command.main(command) == 0
    assert len(list(folder.parent.iterdir())) == 2


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: V100 (UUID: a)\nGPU 1: V100'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


def test_a_run_says_why_it_leaves_a_gpu_unused(two_gpus, monkeypatch, caplog):
    harness.job("hardware=cpu")
    assert not caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    harness.job()
    assert "ON THE CPU, though the machine has GPU 0: V100, GPU 1: V100." in caplog.text
    assert "CUDA_VISIBLE_DEVICES is '-1'" in caplog.text


def test_parallel_jobs_never_share_a_gpu(two_gpus, tmp_path):
    in_use, together = set(), threading.Barrier(2, timeout=60)

    def job(_):
        with own_gpu(SweepDirectory(tmp_path), visible_gpus()) as environment:
            gpu = environment["CUDA_VISIBLE_DEVICES"]
            assert gpu not in in_use
            in_use.add(gpu)
            together.wait()
            in_use.remove(gpu)
            return gpu

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(job, range(4))) == ["0", "0", "1", "1"]


def test_a_live_run_is_known_without_flock(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "is_locked", lambda path: False)
    with RunDirectory.create(tmp_path / "run", {}) as run:
        assert run.status() == "running"
        assert RunDirectory(shutil.copytree(run.path, tmp_path / "copy")).status() == "killed"
        writer = json.loads((run.path / ".alive").read_text())
    assert run.status() == "killed"
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    (run.path / ".alive").write_text(json.dumps(writer | {"pid": ended.pid}))
    assert run.status() == "killed"
    (run.path / ".alive").write_text(json.dumps(writer | {"host": "another-node"}))
    assert run.status() == "running"
    with pytest.raises(UserError, match="Another process"), RunDirectory.reopen(run.path):
        pass
    os.utime(run.path / ".alive", (time.time() - 100,) * 2)
    assert run.status() == "killed"


def test_nohup_keeps_its_effect():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stop_requests() as request:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert request.signal_number is None


def test_printing_goes_on_after_the_terminal_has_closed():
    code = """
import time
from normscope.stop_requests import stop_requests
with stop_requests() as request:
    print("ready", flush=True)
    while not request.signal_number:
        time.sleep(0.01)
    print("saving", flush=True)
"""
    ours, theirs = pty.openpty()
    process = subprocess.Popen([sys.executable, "-c", code], stdout=theirs, stderr=theirs)
    os.close(theirs)
    assert os.read(ours, 5) == b"ready"
    os.close(ours)
    process.send_signal(signal.SIGHUP)
    assert process.wait(60) == 0


def test_running_out_of_memory_names_a_number_of_slices_that_works(train, monkeypatch, caplog):
    with monkeypatch.context() as patched:
        patched.setattr("normscope.training.job.Job.run", lambda job: tf.ones([2**24, 2**24]))
        run = train("trainer.batch_size=9", exit_code=1)
    assert "optimizer.accumulate=3, which takes the same batch 3 examples" in caplog.text
    assert run.state["status"] == "failed"
    assert train("trainer.batch_size=9", "optimizer.accumulate=3").state["status"] == "finished"
