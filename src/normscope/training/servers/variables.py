"""A network's variables on the servers, where a large embedding is cut into blocks of rows."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.errors import UserError, some_of
from normscope.interface import Array, Tensor
from normscope.internals.keras import store_of, stored_in
from normscope.internals.tensorflow import scratch_variable
from normscope.layers.table import Table
from normscope.runtime.network import Network
from normscope.training.optimizers import SHARD_MARK, can_update_by_row

_SMALLEST_TABLE = 2**16  # Numbers. A smaller one travels whole, like any other variable.


class Shards:
    """Stands in for a table's variable during a trace. Ids are looked up on the servers."""

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self.variables, self.dtype = list(variables), variables[0].dtype
        self.is_read_whole = False

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        self.is_read_whole = True
        return tf.concat(self.variables, axis=0)

    def rows(self, ids: Tensor) -> Tensor:
        distinct, places = tf.unique(tf.reshape(tf.cast(ids, tf.int32), [-1]))
        firsts = np.cumsum([0, *(shard.shape[0] for shard in self.variables[:-1])], dtype=np.int32)
        owners, count = tf.searchsorted(firsts[1:], distinct, "right"), len(firsts)
        rows = tf.dynamic_partition(distinct - tf.gather(firsts, owners), owners, count)
        found = tf.dynamic_stitch(
            tf.dynamic_partition(tf.range(tf.size(distinct)), owners, count),
            [tf.gather(shard, own) for shard, own in zip(self.variables, rows, strict=True)],
        )
        width = self.variables[0].shape[1]
        rows = tf.reshape(tf.gather(found, places), tf.concat([tf.shape(ids), [width]], axis=0))
        return tf.ensure_shape(rows, [*ids.shape, width])


class ServerVariables:
    """`network` is a view of the chief's own, whose variables are those on the servers.

    The chief's copy stays whole, for evaluation, checkpoints and the search for a fault.
    """

    def __init__(self, local: Network, servers: int, shards: int) -> None:
        self._local, self._loads = local, [0] * servers
        tables = _large_tables(local)
        self.parts = {name: [name] for name in local.weights}  # The names of a variable's shards.
        for name in tables:
            count = min(shards, local.weights[name].shape[0])
            self.parts[name] += [f"{name}{SHARD_MARK}{number}" for number in range(1, count)]
        self._require_updates_by_row()
        weights = {}
        for name, weight in sorted(local.weights.items(), key=lambda item: -prod(item[1].shape)):
            parts = self.parts[name]
            for part, values in zip(parts, _cut(weight, len(parts)), strict=True):
                weights[part] = self._placed(part, values, weight.trainable)
                weights[part].constraint = weight.constraint
        self.tables = {n: Shards([store_of(weights[p]) for p in self.parts[n]]) for n in tables}
        self.network = copy.copy(local)
        self.network.weights = weights
        self.network.trainable = {part: weights[part] for part in self._all_parts(local.trainable)}
        self.network.groups = [
            replace(group, variables=self._all_parts(group.variables)) for group in local.groups
        ]

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """Around a trace of the chief's own network. Each call gets seed states of its own."""
        pairs = [
            (weight, self.tables.get(name) or store_of(self.network.weights[name]))
            for name, weight in self._local.weights.items()
        ]
        pairs += [
            (seed, scratch_variable(seed.shape, seed.dtype)) for seed in self._local.seed_states
        ]
        with stored_in(pairs):
            yield

    def _all_parts(self, names: Any) -> list[str]:
        """Further shards come last, so that every variable keeps its number for random noise."""
        return [*names, *(part for name in names for part in self.parts[name][1:])]

    def _placed(self, name: str, values: Array, trainable: bool) -> keras.Variable:
        """On the server with the fewest bytes so far."""
        server = int(np.argmin(self._loads))
        self._loads[server] += values.nbytes
        with tf.device(f"/job:ps/task:{server}/device:CPU:0"):
            plain = name.replace("/", "_")
            return keras.Variable(values, dtype=values.dtype.name, trainable=trainable, name=plain)

    def _require_updates_by_row(self) -> None:
        for group in self._local.groups:
            cut = [name for name in group.variables if len(self.parts[name]) > 1]
            keys = ("clip_variable_norm", "gradient_noise", "weight_noise")
            causes = [f"{group.key}.{key}" for key in keys if getattr(group.settings, key)]
            if any(self._local.weights[name].constraint for name in cut):
                causes.append("A constraint")
            if not can_update_by_row(group):
                causes.append(group.settings.component["_target_"])
            if cut and causes:
                raise UserError(
                    f"{causes[0]} treats {some_of(cut, 2)} as a whole, but that is cut over the "
                    "servers. Set hardware.table_shards=1, or give the table other settings in "
                    "optimizer.groups."
                )


def copy_state(
    whole: dict[str, keras.Variable], cut: dict[str, keras.Variable], *, up: bool
) -> None:
    """Between the chief's state and the servers'. Both are named as in a checkpoint."""
    parts: dict[str, list[keras.Variable]] = {name: [] for name in whole}
    for name, variable in sorted(cut.items(), key=lambda item: _shard_number(item[0])):
        parts[name.replace(f"{SHARD_MARK}{_shard_number(name)}", "")].append(variable)
    for name, shards in parts.items():
        if up:
            for shard, block in zip(shards, _cut(whole[name], len(shards)), strict=True):
                shard.assign(block)
        else:
            blocks = [shard.numpy() for shard in shards]
            whole[name].assign(np.concatenate(blocks) if len(shards) > 1 else blocks[0])


def _cut(variable: keras.Variable, count: int) -> list[Array]:
    return np.array_split(variable.numpy(), count) if count > 1 else [variable.numpy()]


def _shard_number(name: str) -> int:
    number = name.rpartition(SHARD_MARK)[2].partition("/")[0]
    return int(number) if number.isdecimal() else 0


def _large_tables(network: Network) -> list[str]:
    """Finds the large embeddings, and lets their layers look ids up in `Shards`.

    This comes before the first trace, whose taps keep the `call` that they find.
    """
    names, found = {id(weight): name for name, weight in network.weights.items()}, []
    for layer in (layer for layer in network.layers.values() if layer.built):
        is_plain = type(layer).call is keras.layers.Embedding.call and len(layer.weights) == 1
        if not (is_plain or isinstance(layer, Table)):
            continue
        table, method = (layer.weights[0], "call") if is_plain else (layer.table, "rows")
        if prod(table.shape) >= _SMALLEST_TABLE and names[id(table)] not in network.variational:
            vars(layer)[method] = partial(_look_up, layer, table, getattr(layer, method))
            found.append(names[id(table)])
    return found


def _look_up(layer: keras.Layer, table: keras.Variable, plain: Any, inputs: Tensor) -> Tensor:
    store = store_of(table)
    if isinstance(store, Shards):
        return tf.cast(store.rows(inputs), layer.compute_dtype)
    return plain(inputs)
