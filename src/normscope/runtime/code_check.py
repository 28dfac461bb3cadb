"""The check batch: generated inputs, and what a network gives for them.

A checkpoint keeps both, so that a later command can tell whether the user's code still computes
the same function of its weights. The passes are eager, since a trace would cost seconds.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from normscope.config.components import spec_of
from normscope.config.schema import Config
from normscope.data.strings import as_bytes, holds_strings, size_in_bytes
from normscope.errors import warn_once
from normscope.interface import Array, Arrays, Encoder
from normscope.runs.checkpoints import Probe, weights_in
from normscope.runtime.arrays import load_arrays, read_arrays
from normscope.runtime.devices import as_tensors
from normscope.runtime.lookups import lookups_of
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective

log = logging.getLogger(__name__)

SAMPLE_SIZE = 16  # Examples that tell the range of the inputs.

_ROWS, _MOST_BYTES = 8, 2**21  # Large examples make for fewer rows.
_MOST_VALUES = 512  # That are kept of one row of an output.
_MOST_FEATURES = 4096  # That get a range each.
_MOST_WORDS = 64  # In a generated text.
_MOST_LABELS = 64  # So few different whole numbers are taken for classes.
_NOISY_PASSES = 8
_LARGEST, _NAN = 1e30, 2e30  # All that a checkpoint holds is finite.
# What another machine's rounding may do to an output, as a share of its root mean square.
_TOLERANCES = {"float32": 3e-4, "float16": 1e-2, "bfloat16": 5e-2}


class CodeCheck:
    """`sample` is a batch of real examples. The run's own numbers are left as they would be."""

    def __init__(self, network: Network, objective: Objective, sample: Arrays) -> None:
        self._network, self._objective = network, objective
        row_bytes = sum(size_in_bytes(values[:1]) for values in sample.values())
        rows, random = np.clip(_MOST_BYTES // row_bytes, 2, _ROWS), np.random.default_rng(0)
        vocabularies = _vocabularies_of(network) if any(map(holds_strings, sample.values())) else []
        self._generated = {
            key: _texts_like(values, rows, random, vocabularies)
            if holds_strings(values)
            else _like(values, rows, random)
            for key, values in sample.items()
        }
        self._real = {key: values[:rows] for key, values in sample.items()}

    def __call__(self, state: Arrays, step: int) -> Arrays:
        """What to save beside the arrays of `state`, whose weights the network need not hold."""
        generated = self._record(self._generated, state, step)
        if generated and not _has_nan(generated):
            return generated.as_arrays()
        real = self._record(self._real, state, step)
        if real and not (generated and _has_nan(real)):
            warn_once(
                "The model fails on generated inputs, so each checkpoint holds a few of your "
                "examples, by which to notice a change of the code."
            )
            return real.as_arrays()
        if generated is None:
            warn_once("The model fails on a check batch, so changes of its code go unnoticed.")
        return generated.as_arrays() if generated else {}

    def _record(self, batch: Arrays, state: Arrays, step: int) -> Probe | None:
        network = self._network
        probe, held = Probe(batch, probe_settings(network.config)), read_arrays(network.weights)
        try:
            for kind in ("live", "ema") if network.config.optimizer.ema_decay else ("live",):
                load_arrays(network.weights, weights_in(state, ema=kind == "ema"), "memory")
                values, margins = _measure(network, self._objective, batch, step)
                probe.values |= {f"{kind}/{name}": value for name, value in values.items()}
                probe.margins |= {f"{kind}/{name}": margin for name, margin in margins.items()}
        except Exception as error:  # The user's code may raise anything. The weights must be saved.
            log.debug("The check batch fails: %r", error)
            return None
        finally:
            load_arrays(network.weights, held, "memory")
        return probe


def probe_settings(config: Config) -> dict[str, object]:
    """What the values depend on, and a later command may rightly change."""
    settings: dict[str, object] = {"hardware.precision": keras.config.dtype_policy().name}
    for group, section in (("model", config.model), ("loss", config.loss)):
        keys = (*spec_of(section).resumable, *spec_of(section).evaluable)
        settings |= {f"{group}.{key}": section[key] for key in keys if key in section}
    return settings


def changed_values(
    network: Network, probe: Probe, step: int, *, ema: bool, with_loss: bool
) -> list[str]:
    """The names of the outputs and losses that the network no longer gives."""
    objective = Objective(network.config, network) if with_loss else None
    found, _ = _measure(network, objective, probe.batch, step)
    changed = []
    for key, stored in probe.values.items():
        kind, _, name = key.partition("/")
        is_wanted = (kind == "ema") == ema and (with_loss or not name.startswith("losses/"))
        if is_wanted and (name not in found or _differs(found[name], stored, probe.margins[key])):
            changed.append(name)
    return changed


def _like(values: Array, rows: int, random: np.random.Generator) -> Array:
    """Random rows with the mean and the spread of `values`, and within their range."""
    shape = (rows, *values.shape[1:])
    if not values.size:
        return np.empty(shape, values.dtype)
    numbers = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    # The means and spreads of a few examples, feature by feature, would give those away.
    axis = 0 if len(values) >= _ROWS and values[0].size <= _MOST_FEATURES else None
    drawn = numbers.mean(axis) + 3**0.5 * numbers.std(axis) * random.uniform(-1, 1, shape)
    if (numbers == numbers.round()).all():  # Ids, pixels and masks, of whatever type.
        drawn = np.floor(drawn + random.random(shape))
        labels = np.unique(numbers)
        if len(labels) <= min(_MOST_LABELS, numbers.size / 4):  # They may have gaps, as 0, 1, 255.
            drawn = labels[abs(drawn[..., None] - labels).argmin(axis=-1)]
    return np.asarray(drawn.clip(numbers.min(), numbers.max()), values.dtype)


def _vocabularies_of(network: Network) -> list[set[bytes]]:
    """Of the tables in which the model looks strings up."""
    tables = [each.table for each in lookups_of(network, network.example)]
    return [set(table.export()[0].numpy()) for table in tables if table.key_dtype == tf.string]


def _texts_like(
    values: Array, rows: int, random: np.random.Generator, vocabularies: list[set[bytes]]
) -> Array:
    """Of random tokens that the model knows, since it would make the same of all other texts."""
    texts, shape = as_bytes(values).ravel().tolist(), (rows, *values.shape[1:])
    words = [word for text in texts for word in text.lower().split()]
    known = max(
        vocabularies, key=lambda v: sum(x in v for x in texts + words), default=set[bytes]()
    )
    letters = random.integers(ord("a"), ord("z") + 1, (_MOST_WORDS, 6), np.uint8)
    tokens = np.array(sorted(known) or list(map(bytes, letters)), object)
    is_category = 2 * sum(text in known for text in texts) >= len(texts)  # Such as "New York".
    length = 1 if is_category else np.clip(len(words) // len(texts), 1, _MOST_WORDS)
    drawn = [b" ".join(random.choice(tokens, length)) for _ in range(math.prod(shape))]
    return np.array(drawn, object).reshape(shape)


def _measure(
    network: Network, objective: Objective | None, batch: Arrays, step: int
) -> tuple[Arrays, dict[str, float]]:
    """The values, and by how much each may be off. Noise that has no seed is averaged."""
    types = {layer.compute_dtype for layer in (network.model, *network.layers.values())}
    tolerance = max(_TOLERANCES.get(name, _TOLERANCES["float32"]) for name in types)

    def once() -> Arrays:
        values = _one_pass(network, objective, batch, step)
        # In half precision, rounding often decides which class or word comes first.
        kinds = "biuf" if tolerance == _TOLERANCES["float32"] else "f"
        return {name: _thinned(v) for name, v in values.items() if v.dtype.kind in kinds and v.size}

    first, second = once(), once()
    margins = {name: tolerance * _size_of(value) + 1e-6 for name, value in first.items()}
    if not any(_differs(second[name], first[name], margins[name] / 10) for name in first):
        return first, margins
    passes = [first, second, *(once() for _ in range(_NOISY_PASSES - 2))]
    stacks = {name: np.stack([values[name] for values in passes]) for name in first}
    return (
        {name: stack.mean(axis=0) for name, stack in stacks.items()},
        # Two such means are half a deviation apart, so this is eight times the usual distance.
        {name: margins[name] + 4 * _size_of(s.std(axis=0, ddof=1)) for name, s in stacks.items()},
    )


def _one_pass(network: Network, objective: Objective | None, arrays: Arrays, step: int) -> Arrays:
    batch, model = as_tensors(arrays), network.built
    with _leaving_no_trace(network), network.running(batch, training=False, step=tf.constant(step)):
        network.reseed(tf.constant([0, 0]))
        outputs = network(batch, training=False)
        losses = objective.losses(batch, outputs, training=False) if objective else {}
        outputs |= network.generate(batch)
        if isinstance(model, Encoder) and model.backbone is not None and "image" in batch:
            outputs["encode"] = tf.cast(model.encode(batch["image"]), tf.float32)
    named = {f"outputs/{name}": value for name, value in outputs.items()}
    named |= {f"losses/{name}": value for name, value in losses.items()}
    return {
        name: np.asarray(value) for name, value in named.items() if isinstance(value, tf.Tensor)
    }


@contextmanager
def _leaving_no_trace(network: Network) -> Iterator[None]:
    """Also turns TF32 off, which a GPU takes in a program that normscope does not set up."""
    statistics, seeds = network.read_statistics(), [s.numpy() for s in network.seed_states]
    had_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(had_tf32)
        network.restore_statistics(statistics)
        for state, seed in zip(network.seed_states, seeds, strict=True):
            state.assign(seed)
        network.added.clear()


def _thinned(value: Array) -> Array:
    """[rows, values], of which a loss has one."""
    rows = value.reshape(len(value) if value.ndim else 1, -1).astype(float)
    rows = np.nan_to_num(rows.clip(-_LARGEST, _LARGEST), nan=_NAN)
    if rows.shape[1] <= _MOST_VALUES:
        return rows
    # The multiples of a large prime meet every channel, as even steps would not.
    return rows[:, np.arange(_MOST_VALUES) * 1_000_003 % rows.shape[1]]


def _size_of(values: Array) -> float:
    """The root mean square, without masks such as -1e9."""
    is_usual = np.abs(values) < 1e8
    return float(np.sqrt(np.mean((values[is_usual] if is_usual.any() else values) ** 2)))


def _differs(found: Array, stored: Array, margin: float) -> bool:
    """One row in eight is let pass, since rounding may tip a choice that the model makes."""
    if found.shape != stored.shape:
        return True
    errors = np.where(np.isclose(found, stored, rtol=1e-5, atol=0), 0, found - stored)
    return bool(np.mean(np.sqrt(np.mean(errors**2, axis=1)) > margin) > 1 / _ROWS)


def _has_nan(probe: Probe) -> bool:
    return any((v > _LARGEST).any() for name, v in probe.values.items() if "/outputs/" in name)
