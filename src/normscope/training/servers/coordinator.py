"""The chief's connection to the workers and the servers."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import tensorflow as tf

from normscope.config.cluster import Cluster
from normscope.config.schema import HardwareConfig
from normscope.errors import ServerLostError
from normscope.startup import native_log_hidden
from normscope.training.servers.tasks import absent, others, prepare_process, wait_for

log = logging.getLogger(__name__)

_CHECK_EVERY = 2.0  # Seconds.


class Coordinator:
    """Made before any tensor, since connecting gives TensorFlow a new set of devices."""

    def __init__(self, cluster: Cluster, hardware: HardwareConfig) -> None:
        self.cluster = cluster
        prepare_process(hardware)
        wait_for(others(cluster, "ps", "worker"))
        self._coordinator = _connected()
        threading.Thread(target=self._report_lost_workers, daemon=True).start()

    def run(self, function: Any, calls: list[tuple[Any, ...]]) -> list[Any]:
        """Each call goes to whichever worker is free."""
        pending = [self._coordinator.schedule(function, arguments) for arguments in calls]
        self._coordinator.join()
        return [result.get() for result in pending]

    @contextmanager
    def noticing_lost_servers(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            lost = absent(others(self.cluster, "ps"))
            if lost or isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError):
                raise ServerLostError(lost or "a parameter server") from None
            raise

    def _report_lost_workers(self) -> None:
        known = ""
        while True:
            time.sleep(_CHECK_EVERY)
            lost = absent(others(self.cluster, "worker"))
            if lost and lost != known:
                log.warning("No answer from %s. Other workers take over, or it is awaited.", lost)
            known = lost


@cache
def _connected() -> Any:
    """Cached, because a second strategy in one process can crash."""
    own_log = logging.getLogger("tensorflow")
    if own_log.level == logging.ERROR:  # As `load_tensorflow` left it. A lost task fills pages.
        own_log.setLevel(logging.CRITICAL)
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver(rpc_layer="grpc")
    with native_log_hidden():
        strategy = tf.distribute.ParameterServerStrategy(resolver)
        return tf.distribute.coordinator.ClusterCoordinator(strategy)
