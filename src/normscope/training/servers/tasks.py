"""The processes of a cluster: whether they are up, and what workers and servers do."""

import logging
import os
import socket
import time
from typing import NoReturn

from normscope.config.cluster import Cluster
from normscope.config.schema import HardwareConfig
from normscope.errors import UserError
from normscope.startup import load_tensorflow, native_log_hidden

log = logging.getLogger(__name__)

PATIENCE = 600  # Seconds that a task waits for the others to start.
_POLL = 0.25  # Seconds.
_MISSES = 8
# With TensorFlow's default on one core, the first step waits for a thread that never comes free.
_INTER_OP_THREADS = 8


def prepare_process(hardware: HardwareConfig) -> None:
    os.environ.setdefault("GRPC_FAIL_FAST", "use_caller")
    load_tensorflow()
    import tensorflow as tf

    tf.config.threading.set_inter_op_parallelism_threads(_INTER_OP_THREADS)
    tf.config.threading.set_intra_op_parallelism_threads(hardware.threads)


def serve(cluster: Cluster, hardware: HardwareConfig) -> NoReturn:
    """Runs the graphs that the chief sends, until it ends. This needs neither data nor model."""
    own, (chief,) = cluster.addresses[cluster.role][cluster.index], cluster.addresses["chief"]
    if is_up(own):
        raise UserError(f"TF_CONFIG gives this task {own}, where something else is listening.")
    prepare_process(hardware)
    import tensorflow as tf

    with native_log_hidden():
        _server = tf.distribute.Server(cluster.addresses, cluster.role, cluster.index, "grpc")
    log.info("%s %d is at %s, and ends when the chief does.", cluster.role, cluster.index, own)
    wait_for({"the chief": chief})
    misses = 0
    while misses < _MISSES:
        time.sleep(_POLL)
        misses = 0 if is_up(chief) else misses + 1
    os._exit(0)  # TensorFlow cannot stop a server.


def others(cluster: Cluster, *roles: str) -> dict[str, str]:
    """Addresses, by a name for messages."""
    words = {"ps": "parameter server", "worker": "worker"}
    return {
        f"{words[role]} {index}": address
        for role in roles
        for index, address in enumerate(cluster.addresses[role])
    }


def wait_for(tasks: dict[str, str]) -> None:
    started, has_said = time.monotonic(), False
    while absent(tasks):
        waited = time.monotonic() - started
        if waited > PATIENCE:
            raise UserError(f"No answer from {absent(tasks)} in {PATIENCE} s. Check TF_CONFIG.")
        if waited > 30 and not has_said:
            log.info("Waiting for %s.", absent(tasks))
            has_said = True
        time.sleep(_POLL)


def absent(tasks: dict[str, str]) -> str:
    """Those that do not answer, for a message."""
    return ", ".join(f"{name} ({place})" for name, place in tasks.items() if not is_up(place))


def is_up(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError:
        return False
    return True
