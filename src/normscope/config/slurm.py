"""What SLURM's environment says of this job, its tasks and their GPUs."""

import os
import re
from itertools import product
from typing import NamedTuple

from normscope.errors import UserError

STEP_VARIABLES = (
    "SLURM_PROCID",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_STEP_NODELIST",
    "SLURM_STEP_TASKS_PER_NODE",
)


class Placement(NamedTuple):
    """Where one of SLURM's tasks runs."""

    host: str
    local_rank: int
    on_its_host: int  # How many tasks.


def job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def was_requeued() -> bool:
    return bool(job_id()) and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def step_tasks() -> list[Placement]:
    """By rank. Ranks follow the order of SLURM's own list, in which node9 comes before node10."""
    hosts = expanded_hosts(os.environ["SLURM_STEP_NODELIST"])
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    counts = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
    tasks = [
        Placement(h, rank, n) for h, n in zip(hosts, counts, strict=False) for rank in range(n)
    ]
    if len(hosts) != len(counts) or str(len(tasks)) != os.environ["SLURM_STEP_NUM_TASKS"]:
        found = ", ".join(f"{name}={os.environ[name]}" for name in STEP_VARIABLES[1:])
        raise UserError(f"SLURM's variables do not agree with each other: {found}.")
    own = tasks[int(os.environ["SLURM_PROCID"])]
    place = (str(hosts.index(own.host)), str(own.local_rank))
    if tuple(map(os.environ.get, ("SLURM_NODEID", "SLURM_LOCALID"), place)) != place:
        raise UserError(
            "SLURM has dealt the tasks to the nodes in turns, so their addresses cannot be told. "
            "Give srun --distribution=block."
        )
    return tasks


def expanded_hosts(listed: str) -> list[str]:
    """From a list such as `gpu[098-101,7],rack[1-2]n[1-2]`, in its order."""
    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", listed):
        parts = re.split(r"\[([^\]]*)\]", pattern)  # Text and ranges take turns.
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        hosts += map("".join, product(*choices))
    return hosts


def own_share(gpus: int) -> slice:
    """Of the GPUs that this task sees. With `--gres`, all tasks of a node see all of its GPUs."""
    task = step_tasks()[int(os.environ["SLURM_PROCID"])]
    is_bound = any(os.environ.get(name) for name in ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND"))
    is_bound |= "gpu" in os.environ.get("SLURM_TRES_PER_TASK", "")
    if is_bound or not gpus:
        return slice(None)
    if gpus % task.on_its_host:
        raise UserError(
            f"{task.host} has {gpus} GPUs for {task.on_its_host} tasks, but each task should get "
            "as many as the others. Change --ntasks-per-node, or use --gpus-per-task."
        )
    each = gpus // task.on_its_host
    return slice(task.local_rank * each, (task.local_rank + 1) * each)


def _numbers(ranges: str) -> list[str]:
    numbers = []
    for first, _, last in (part.partition("-") for part in ranges.split(",")):
        numbers += [str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1)]
    return numbers
