"""Runs parameter-server jobs as processes. It is started inside a network namespace of its own.

The argument is JSON: a list of jobs, each with `arguments`, the numbers of `workers` and `servers`,
and optionally a task to `kill` once the run's log has `kill_at` rows. It prints what happened.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from warm_python import warm_python

TRAIN = Path(__file__).parents[2] / "src" / "train.py"
LIMIT = 400  # Seconds.


def loopback_bytes():
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.split()[0] == "lo:")


def tf_config(counts, role, index):
    ports = iter(range(2222, 2300))
    cluster = {name: [f"127.0.0.1:{next(ports)}" for _ in range(n)] for name, n in counts.items()}
    return json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})


def start_task(arguments, config):
    """Its server is this process's own, so that every fork stays inside the namespace."""
    return subprocess.Popen(
        [warm_python(), TRAIN, *arguments],
        env=os.environ | {"TF_CONFIG": config},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def run(arguments, folder, workers, servers, kill=None, kill_at=None):
    counts = {"chief": 1, "worker": workers, "ps": servers}
    tasks = {
        f"{role}{index}": start_task(arguments, tf_config(counts, role, index))
        for role, count in counts.items()
        for index in range(count)
    }
    log, traffic, deadline = Path(folder) / "metrics.jsonl", {}, time.monotonic() + LIMIT
    try:
        while tasks["chief0"].poll() is None and time.monotonic() < deadline:
            rows = log.read_text().count("\n") if log.exists() else 0
            traffic.setdefault(rows, loopback_bytes())
            if kill and rows >= kill_at:
                tasks[kill].kill()
            time.sleep(0.005)
        errors = {name: task.communicate(timeout=30)[1] for name, task in tasks.items()}
    finally:
        for task in tasks.values():
            task.kill()
    codes = {name: task.returncode for name, task in tasks.items()}
    return {"codes": codes, "errors": errors, "traffic": sorted(traffic.items())}


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print(json.dumps([run(**job) for job in json.loads(sys.argv[1])]))
