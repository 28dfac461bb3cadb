"""Real clusters, in a network namespace with only loopback, since servers listen everywhere."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
from harness import Run, assert_agree, assert_identical, shallow
from normscope import UserError

HERE, ISOLATED = Path(__file__).parent, ("unshare", "--map-root-user", "--net")
ON_SERVERS = "hardware=parameter_server"
SLICED = (ON_SERVERS, "optimizer.accumulate=2")
WITH_NOISE = "collections.names=[norms,gradients,weights,updates,losses,gradient_noise]"
TABLE = "model/columns/user/table"
STEADY = ("model.dropout=0", "optimizer=sgd", "optimizer.learning_rate=0.003", "trainer.steps=20")


@pytest.fixture(scope="module")
def isolated():
    probe = [*ISOLATED, "ip", "link", "set", "lo", "up"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs a network namespace with only loopback: unshare and ip")

    def run(script, argument):
        command = [*ISOLATED, sys.executable, HERE / script, json.dumps(argument)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=500)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1]), done.stderr

    return run


@pytest.fixture(scope="module")
def on_a_table(tmp_path_factory):
    """With a 100,000 x 32 embedding, and every setting whose state must follow its shards."""
    path, random = tmp_path_factory.mktemp("table") / "users.csv", np.random.default_rng(0)
    rows = (f"u{user},{random.normal():.3f},{user % 2}" for user in random.integers(99, size=600))
    path.write_text("\n".join(["user,x,target", *rows]))
    return (
        *(
            "model=keras",
            "data=table",
            "data.group=null",
            f"data.root={path}",
            "model.dropout=0.2",
            "logger.samples=0",
        ),
        "data.columns.user={kind:hash,buckets:100000,embedding:32}",
        *("optimizer=adamw", "optimizer.ema_decay=0.5", "optimizer.clip_global_norm=0.3"),
        *("trainer.steps=20", "trainer.log_every=1", "trainer.checkpoint_every=10"),
        "optimizer.base_model=[model.arguments.width=16]",
    )


@pytest.fixture(scope="module")
def clusters(isolated, on_a_table, tmp_path_factory):
    """One that loses a worker, and one that loses a server."""
    folder = tmp_path_factory.mktemp("clusters")

    def job(name, **settings):
        arguments = harness.arguments_for(folder / name, *on_a_table, WITH_NOISE, ON_SERVERS)
        own = {"arguments": arguments, "folder": str(folder / name), "workers": 2, "servers": 2}
        return own | settings

    jobs = [
        job("worker", kill="worker1", kill_at=6),
        job("server", kill="ps1", kill_at=12),
    ]
    return folder, isolated("cluster.py", jobs)[0]


@pytest.mark.full
def test_five_processes_match_one_device_although_a_worker_is_killed(clusters, on_a_table, train):
    folder, (job, *_) = clusters
    assert job["codes"] == {"chief0": 0, "worker0": 0, "worker1": -9, "ps0": 0, "ps1": 0}
    run = Run(folder / "worker")
    assert run.arrays()[TABLE].shape == (100_000, 32)
    assert "gradient_noise/global" in run.tags
    assert_agree(run, train(*on_a_table, WITH_NOISE, "optimizer.accumulate=2"))


@pytest.mark.full
def test_a_step_moves_under_a_megabyte_of_a_table_of_thirteen(clusters):
    so_far = dict(clusters[1][1]["traffic"])
    first, last = (min(rows for rows in so_far if rows >= least) for least in (2, 7))
    assert 1e4 < (so_far[last] - so_far[first]) / (last - first) < 1e6


@pytest.mark.full
def test_a_killed_server_gives_one_message_and_the_run_resumes_bit_for_bit(
    clusters, shared_cluster
):
    folder, (_, killed) = clusters
    assert killed["codes"] == {"chief0": 1, "worker0": 0, "worker1": 0, "ps0": 0, "ps1": -9}
    *before, message = killed["errors"]["chief0"].splitlines()
    assert message.startswith("error: Lost parameter server 1 (127.0.0.1:2226)")
    assert message.endswith(f"resume={folder / 'server'}")
    assert "Traceback" not in "".join(before)
    assert len([line for line in before if not line.startswith("  ")]) < 5  # Those list columns.
    assert shared_cluster[2]["server"] == 0
    assert_identical(Run(folder / "server"), Run(folder / "worker"))


@pytest.mark.full
def test_a_run_from_servers_resumes_on_one_device(clusters, tmp_path):
    whole = Run(clusters[0] / "worker")
    run = Run(shutil.copytree(whole.path, tmp_path / "run"))
    run.rewind_to(10)
    assert_agree(harness.resume(run, "hardware=cpu"), whole)


MODELS = {
    "vqa": (*shallow("vqa_recurrent"), "model.backbone.frozen=true", *STEADY, "logger.samples=0"),
    "groups": ("model=toy_additions", "model.dropout=0"),
    "in_batch": ("loss=toy_in_batch", "trainer.freeze='*norm*'", *STEADY),
}


@pytest.fixture(scope="module")
def shared_cluster(isolated, clusters, on_a_table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    short = (*on_a_table, "trainer.steps=2", "collections=none")
    cases = MODELS | {
        "batch_norm": shallow("taskonomy_feedforward"),
        "noise": (*short, "optimizer.gradient_noise=0.01"),
        "unsharded": (*short, "optimizer.gradient_noise=0.01", "hardware.table_shards=1"),
        "decayed": (*short, "optimizer.weight_decay_loss=0.01"),
    }
    commands = {n: harness.arguments_for(folder / n, *own, *SLICED) for n, own in cases.items()}
    Run(shutil.copytree(clusters[0] / "worker", folder / "three")).rewind_to(10)
    commands["three"] = [f"resume={folder / 'three'}"]
    commands["server"] = [f"resume={clusters[0] / 'server'}", "hardware.table_shards=2"]
    return folder, cases, *isolated("on_one_cluster.py", commands)


@pytest.mark.full
@pytest.mark.parametrize("name", [*MODELS, "unsharded", "decayed"])
def test_models_losses_and_options_match_one_device(name, shared_cluster, train):
    folder, cases, outcomes, _ = shared_cluster
    assert outcomes[name] == 0
    # Dropout masks, and the size of a first batch in evaluation, follow the number of slices.
    slices = [] if name in ("groups", "in_batch") else ["optimizer.accumulate=2"]
    alone = train(*cases[name], *slices)
    assert_agree(Run(folder / name), alone, first_step_only=("dead_units/",))


@pytest.mark.full
def test_a_run_resumes_on_more_servers(shared_cluster, clusters):
    assert_agree(Run(shared_cluster[0] / "three"), Run(clusters[0] / "worker"))


@pytest.mark.full
def test_what_servers_cannot_do_is_refused_with_the_way_out(shared_cluster):
    _, _, outcomes, errors = shared_cluster
    assert "moving_mean" in outcomes["batch_norm"]
    assert "model.backbone.frozen=true" in outcomes["batch_norm"]
    assert outcomes["noise"].startswith("optimizer.gradient_noise treats columns/user/table")
    assert "hardware.table_shards=1" in outcomes["noise"]
    assert errors.count("columns/user/table is also read whole") == 1


@pytest.mark.parametrize(
    ("cluster", "overrides", "message"),
    [
        (None, (), "^TF_CONFIG is not set"),
        (
            {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"]},
            (),
            "lists one chief, workers and servers",
        ),
        (
            {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"] * 3, "ps": ["127.0.0.1:3"]},
            (),
            "multiple of the 3 workers",
        ),
        (
            {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"], "ps": ["127.0.0.1:3"]},
            ("sweep=seeds",),
            "not a sweep",
        ),
        (None, ("hardware.xla=true",), "hardware.xla=false"),
    ],
)
def test_a_wrong_cluster_is_refused_before_any_connection(
    cluster, overrides, message, train, monkeypatch
):
    if cluster:
        task = {"type": "chief", "index": 0}
        monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    with pytest.raises(UserError, match=message):
        train(ON_SERVERS, "trainer.batch_size=16", *overrides)
