"""Devices, threads and precision, and what crosses between replicas."""

import logging
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.config import slurm
from normscope.config.cluster import find_worker, required_server_cluster
from normscope.config.gpus import installed_gpus, why_gpus_are_unused
from normscope.config.schema import HardwareConfig
from normscope.errors import UserError, some_of
from normscope.interface import Arrays, Tensor
from normscope.internals.tensorflow import optimize_graphs_once
from normscope.layers.fast_cpu import fusion
from normscope.measuring.summary import Aggregate, Aggregates
from normscope.runtime.graphs import Graph
from normscope.startup import keep_freed_memory, native_log_hidden

log = logging.getLogger(__name__)


class Devices:
    """A tf.distribute strategy. One device uses TensorFlow's default, which adds nothing.

    Unless it `owns_process`, it takes the default device and changes no global setting.
    """

    def __init__(self, config: HardwareConfig, *, owns_process: bool = True) -> None:
        self.config, self.owns_process = config, owns_process
        self.worker = find_worker(config)
        with native_log_hidden():
            self.strategy = tf.distribute.get_strategy()
            if owns_process:
                _configure_process(config)
                self.strategy = _strategy(config.devices, config.cpu_replicas, config.slurm_port)
            self.on_gpu = bool(tf.config.list_logical_devices("GPU"))
        if owns_process and not self.on_gpu:
            optimize_graphs_once()
        if owns_process and not self.on_gpu and config.devices in ("auto", "multi_worker"):
            _warn_of_unused_gpus()
        self.xla = bool(config.xla)
        self.replicas: int = self.strategy.num_replicas_in_sync
        ids = self.strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        self.local_replicas = [int(i) for i in self.strategy.experimental_local_results(ids)]

    def describe(self) -> str:
        kind = "GPU" if self.on_gpu else "CPU"
        parts = [f"{self.replicas} {kind} replicas" if self.replicas > 1 else kind]
        if self.worker.count > 1:
            parts.append(f"{self.worker.count} workers")
        if self.config.devices == "parameter_server":
            addresses = required_server_cluster().addresses
            parts.append(f"{len(addresses['worker'])} workers, {len(addresses['ps'])} servers")
        parts += [f"{self.config.threads} threads", self.config.precision]
        if self.xla:
            parts.append("XLA")
        if self.config.eager:
            parts.append("eager")
        return ", ".join(parts)

    def distribute(self, shards: dict[int, Arrays]) -> Any:
        """Hands each local replica its shard of the batch."""
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: as_tensors(shards[context.replica_id_in_sync_group])
        )

    def first(self, values: Any) -> Any:
        """The first local replica's copy of results that are the same on all."""
        return self.strategy.experimental_local_results(values)[0]

    def on_any_worker(self, flag: Tensor) -> Tensor:
        """Whether any worker's `flag`, 0 or 1, is set."""
        return self.first(self.strategy.run(lambda: sum_over_replicas(tf.identity(flag)))) > 0

    def graph(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if self.config.eager else Graph(function)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Puts a function without cross-replica steps under XLA, if that is on."""
        if not self.xla:
            return function
        return tf.function(function, autograph=False, jit_compile=True)

    def require_agreement(self, number: int, subject: str) -> None:
        """Stops all workers unless each passes the same `number`."""
        if self.worker.count == 1:
            return
        mine = tf.constant([number], tf.int64)
        numbers = self.first(self.strategy.run(lambda: gather(mine))).numpy()
        if len(set(numbers)) > 1:
            raise UserError(
                f"The workers disagree on {subject}. Give each the same command, the same data "
                "and, to resume, the same run directory."
            )


def as_tensors(arrays: Any) -> Any:
    """The copy takes about a millisecond per megabyte, which the step should not wait for."""
    return tf.nest.map_structure(as_tensor, arrays)


def as_tensor(values: Any) -> Tensor:
    """TensorFlow takes all of NumPy's types for strings but the newest, StringDType."""
    if not isinstance(values, np.ndarray | np.generic):
        return tf.convert_to_tensor(values)
    return tf.constant(values.astype(object) if values.dtype.kind == "T" else values)


def replica_id() -> Tensor:
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)


def sum_over_replicas(values: Any) -> Any:
    context = tf.distribute.get_replica_context()
    is_needed = context.num_replicas_in_sync > 1 and tf.nest.flatten(values)
    return context.all_reduce("SUM", values) if is_needed else values


def gather(tensor: Tensor) -> Tensor:
    """Joins the replicas' tensors on the first axis, in replica order, without a gradient."""
    context = tf.distribute.get_replica_context()
    tensor = tf.stop_gradient(tensor)
    if context.num_replicas_in_sync == 1:
        return tensor
    # Collective ops take few types.
    if tensor.dtype == tf.string:
        return _gather_strings(tensor)
    carrier = tensor.dtype if tensor.dtype in (tf.float32, tf.float64, tf.int64) else tf.float64
    joined = tf.cast(context.all_gather(tf.cast(tensor, carrier), axis=0), tensor.dtype)
    rows = tensor.shape[0] and tensor.shape[0] * context.num_replicas_in_sync  # It may be None.
    return tf.ensure_shape(joined, [rows, *tensor.shape[1:]])


def merge_over_replicas(aggregates: Aggregates) -> Aggregates:
    """All aggregates travel in one message, since each collective op has a fixed cost."""
    if not aggregates or tf.distribute.get_replica_context().num_replicas_in_sync == 1:
        return aggregates
    tags = sorted(aggregates)
    parts = [part for tag in tags for part in aggregates[tag]]
    rows = gather(tf.concat([tf.cast(part, tf.float64) for part in parts], axis=0)[None])
    columns = tf.split(rows, [part.shape[0] for part in parts], axis=1)
    return {
        tag: Aggregate(
            tf.reduce_sum(sums, 0), tf.cast(tf.reduce_max(maxima, 0), aggregates[tag].maxima.dtype)
        )
        for tag, sums, maxima in zip(tags, columns[::2], columns[1::2], strict=True)
    }


def _gather_strings(strings: Tensor) -> Tensor:
    """They travel as rows of bytes, all as long as the longest."""
    lengths = gather(tf.strings.length(strings))
    longest = tf.maximum(tf.reduce_max(lengths), 1)
    codes = gather(tf.io.decode_raw(strings, tf.uint8, fixed_length=longest))
    letters = tf.gather([bytes([code]) for code in range(256)], tf.cast(codes, tf.int32))
    padded = tf.strings.reduce_join(letters, axis=-1)
    return tf.ensure_shape(tf.strings.substr(padded, 0 * lengths, lengths), lengths.shape)


def _configure_process(config: HardwareConfig) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(config.threads)
    if config.deterministic:
        tf.config.experimental.enable_op_determinism()
    # TF32 keeps ten mantissa bits, which float32 does not promise and parity cannot bear.
    tf.config.experimental.enable_tensor_float_32_execution(config.precision != "float32")
    keep_freed_memory()
    fusion.set_enabled(config.fast_cpu_ops)
    keras.backend.clear_session(free_memory=False)
    keras.mixed_precision.set_global_policy(config.precision)


@cache
def _strategy(devices: str, cpu_replicas: int, slurm_port: int) -> Any:
    """Cached, because a second strategy in one process can crash."""
    gpus = tf.config.list_physical_devices("GPU")
    wanted = {"gpu": 1, "multi_gpu": 2}.get(devices, 0)
    if len(gpus) < wanted:
        cause = why_gpus_are_unused(tf.test.is_built_with_cuda())
        cause = "Check nvidia-smi and CUDA_VISIBLE_DEVICES" if gpus else cause
        raise UserError(
            f"hardware={devices} needs {'a GPU' if wanted == 1 else 'two or more GPUs'}, "
            f"but TensorFlow sees {len(gpus)}. {cause}. Or use hardware=auto."
        )
    if devices == "parameter_server":  # The chief's own work is that of one device.
        return tf.distribute.get_strategy()
    used = gpus[: {"cpu": 0, "gpu": 1}.get(devices)]
    if devices == "multi_worker" and not os.environ.get("TF_CONFIG"):
        used = gpus[slurm.own_share(len(gpus))]
    tf.config.set_visible_devices(used, "GPU")
    for gpu in used:
        tf.config.experimental.set_memory_growth(gpu, True)
    if devices == "multi_worker":
        # Without this, TensorFlow takes its ring over gRPC even where NCCL is there.
        kinds = tf.distribute.experimental.CommunicationImplementation
        kind = kinds.NCCL if used else kinds.AUTO
        options = tf.distribute.experimental.CommunicationOptions(implementation=kind)
        return tf.distribute.MultiWorkerMirroredStrategy(_cluster(slurm_port, len(used)), options)
    if cpu_replicas > 1:
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0],
            [tf.config.LogicalDeviceConfiguration()] * cpu_replicas,
        )
        return tf.distribute.MirroredStrategy(
            [f"CPU:{index}" for index in range(cpu_replicas)],
            cross_device_ops=tf.distribute.ReductionToOneDevice(),
        )
    return tf.distribute.MirroredStrategy() if len(used) > 1 else tf.distribute.get_strategy()


def _cluster(slurm_port: int, gpus: int) -> Any:
    resolvers = tf.distribute.cluster_resolver
    if os.environ.get("TF_CONFIG"):
        return resolvers.TFConfigClusterResolver()
    addresses = [f"{task.host}:{slurm_port + task.local_rank}" for task in slurm.step_tasks()]
    return resolvers.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": addresses}),
        task_type="worker",
        task_id=int(os.environ["SLURM_PROCID"]),
        num_accelerators={"GPU": gpus},
        rpc_layer="grpc",
    )


def _warn_of_unused_gpus() -> None:
    installed = installed_gpus()
    if installed:
        log.warning(
            "THIS RUN IS ON THE CPU, though the machine has %s. %s. With hardware=cpu, this "
            "warning is not given.",
            some_of(installed, 2),
            why_gpus_are_unused(tf.test.is_built_with_cuda()),
        )
