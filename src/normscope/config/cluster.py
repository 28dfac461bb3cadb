"""This process's place among the workers, read from the environment before TensorFlow loads."""

import json
import os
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


def find_worker(hardware: HardwareConfig) -> Worker:
    if hardware.devices != "multi_worker":
        return Worker(count=1, is_chief=True)
    text = os.environ.get("TF_CONFIG")
    if text:
        return _from_tf_config(text)
    if all(name in os.environ for name in slurm.STEP_VARIABLES):
        return Worker(len(slurm.step_tasks()), os.environ["SLURM_PROCID"] == "0")
    raise UserError(
        "hardware=multi_worker found neither TF_CONFIG nor a SLURM job step. Start the command "
        f"with srun, or set TF_CONFIG to something like {_EXAMPLE}"
    )


def _from_tf_config(text: str) -> Worker:
    try:
        parsed = json.loads(text)
        cluster, role, index = parsed["cluster"], parsed["task"]["type"], parsed["task"]["index"]
        roles_known = set(cluster) <= {"chief", "worker"}
        addresses = [address for name in cluster for address in cluster[name]]
        valid = roles_known and all(":" in a for a in addresses) and 0 <= index < len(cluster[role])
    except (ValueError, KeyError, TypeError):
        valid = False
    if not valid:
        raise UserError(
            f"TF_CONFIG is {text}, but should be JSON that lists the workers and this task's "
            f"index among them, like {_EXAMPLE}"
        )
    leads = role == "chief" or (not cluster.get("chief") and index == 0)
    return Worker(len(addresses), leads)


@dataclass(frozen=True)
class ServerCluster:
    """The tasks of `hardware=parameter_server`, and which of them this process is."""

    addresses: dict[str, list[str]]  # By role.
    role: str
    index: int


def server_cluster() -> ServerCluster | None:
    """None unless TF_CONFIG is whole, and lists one chief, workers and parameter servers."""
    try:
        parsed = json.loads(os.environ.get("TF_CONFIG", ""))
        cluster, role, index = parsed["cluster"], parsed["task"]["type"], parsed["task"]["index"]
        ports = [address.rpartition(":")[2] for name in cluster for address in cluster[name]]
        has_all = set(cluster) == {"chief", "worker", "ps"} and all(cluster.values())
        is_listed = 0 <= index < len(cluster[role]) and all(map(str.isdecimal, ports))
        if has_all and is_listed and len(cluster["chief"]) == 1:
            return ServerCluster(cluster, role, index)
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    return None


def required_server_cluster() -> ServerCluster:
    cluster = server_cluster()
    if cluster is None:
        raise UserError(
            f"TF_CONFIG is {os.environ.get('TF_CONFIG') or 'not set'}, but "
            "hardware=parameter_server needs JSON that lists one chief, workers and servers, and "
            f"this task's place among them, like {_SERVER_EXAMPLE}"
        )
    return cluster
