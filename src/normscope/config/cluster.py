"""This process's place among the workers, read from the environment before TensorFlow loads."""

import json
import os
from dataclasses import dataclass

from normscope.config.schema import HardwareConfig
from normscope.errors import UserError

_EXAMPLE = (
    '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'
)
_SLURM_VARIABLES = (
    "SLURM_PROCID",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_STEP_NODELIST",
    "SLURM_STEP_TASKS_PER_NODE",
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
    if all(name in os.environ for name in _SLURM_VARIABLES):
        return Worker(int(os.environ["SLURM_STEP_NUM_TASKS"]), os.environ["SLURM_PROCID"] == "0")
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
