"""This process's place among the workers, read from the environment before TensorFlow loads."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass

from normscope.config import slurm
from normscope.config.schema import HardwareConfig
from normscope.errors import UserError

_EXAMPLE = (
    '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'
)
_SERVER_EXAMPLE = (
    '{"cluster": {"chief": ["host0:2222"], "worker": ["host1:2222"], "ps": ["host2:2222"]}, '
    '"task": {"type": "chief", "index": 0}}'
)


@dataclass(frozen=True)
class Worker:
    count: int
    is_chief: bool


@dataclass(frozen=True)
class Cluster:
    """The tasks that TF_CONFIG lists, and which of them this process is."""

    addresses: dict[str, list[str]]  # By role.
    role: str
    index: int


def find_worker(hardware: HardwareConfig) -> Worker:
    if hardware.devices != "multi_worker":
        return Worker(count=1, is_chief=True)
    if os.environ.get("TF_CONFIG"):
        cluster = _listed_cluster()
        if cluster is None or not set(cluster.addresses) <= {"chief", "worker"}:
            raise UserError(
                f"TF_CONFIG is {os.environ['TF_CONFIG']}, but should be JSON that lists the "
                f"workers and this task's index among them, like {_EXAMPLE}"
            )
        is_first = not cluster.addresses.get("chief") and cluster.index == 0
        count = sum(map(len, cluster.addresses.values()))
        return Worker(count, is_chief=cluster.role == "chief" or is_first)
    if all(name in os.environ for name in slurm.STEP_VARIABLES):
        return Worker(len(slurm.step_tasks()), os.environ["SLURM_PROCID"] == "0")
    raise UserError(
        "hardware=multi_worker found neither TF_CONFIG nor a SLURM job step. Start the command "
        f"with srun, or set TF_CONFIG to something like {_EXAMPLE}"
    )


def server_cluster() -> Cluster | None:
    """None unless TF_CONFIG lists one chief, workers and parameter servers."""
    cluster = _listed_cluster()
    if cluster is None or set(cluster.addresses) != {"chief", "worker", "ps"}:
        return None
    has_all = all(cluster.addresses.values()) and len(cluster.addresses["chief"]) == 1
    return cluster if has_all else None


def required_server_cluster() -> Cluster:
    cluster = server_cluster()
    if cluster is None:
        raise UserError(
            f"TF_CONFIG is {os.environ.get('TF_CONFIG') or 'not set'}, but "
            "hardware=parameter_server needs JSON that lists one chief, workers and servers, and "
            f"this task's place among them, like {_SERVER_EXAMPLE}"
        )
    return cluster


def _listed_cluster() -> Cluster | None:
    """None unless TF_CONFIG is whole: each address has a port, and this task is among them."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        parsed = json.loads(os.environ.get("TF_CONFIG", ""))
        tasks, role, index = parsed["cluster"], parsed["task"]["type"], parsed["task"]["index"]
        ports = [address.rsplit(":", 1)[1] for listed in tasks.values() for address in listed]
        if 0 <= index < len(tasks[role]) and all(map(str.isdecimal, ports)):
            return Cluster(tasks, role, index)
    return None
