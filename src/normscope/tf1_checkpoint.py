"""Reading a name-based TensorFlow 1 checkpoint."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

from normscope.errors import UserError, some_of
from normscope.interface import Array

_EMA_SUFFIX = "/ExponentialMovingAverage"
_SLOT = re.compile(
    r"(Adam|AdamW|Momentum|RMSProp|Adagrad|Adadelta|Adafactor\w*|Ftrl|MultistepAdam)(_\d+)?"
    r"|ExponentialMovingAverage"
)
_COUNTER = re.compile(r"(global_step|beta[12]_power)(_\d+)?")
_SHARD = re.compile(r"(.+?)(?:_|/part_)(\d+)")


class Tf1Checkpoint:
    """`shapes` lists the model's variables; `training_state` the optimizer's slots and counters.

    With `ema`, a variable that has a moving-average shadow is read from that.
    """

    def __init__(self, path: Path, *, ema: bool = False) -> None:
        self.prefix = _find_prefix(path)
        with self._reading():
            self._reader = tf.train.load_checkpoint(str(self.prefix))
            stored = self._reader.get_variable_to_shape_map()
        if "_CHECKPOINTABLE_OBJECT_GRAPH" in stored:
            raise UserError(
                f"{self.prefix} is an object-based TensorFlow 2 checkpoint, but should be a "
                "name-based one from TensorFlow 1."
            )
        self.shapes = {n: tuple(stored[n]) for n in sorted(stored) if not _is_training_state(n)}
        shadows = {name: name + _EMA_SUFFIX for name in self.shapes if name + _EMA_SUFFIX in stored}
        self.has_shadows = bool(shadows)
        if ema and not shadows:
            raise UserError(f"--ema was given, but {self.prefix} has no *{_EMA_SUFFIX} variables.")
        self._read_from = shadows if ema else {}
        self.training_state = sorted(stored.keys() - {*self.shapes, *self._read_from.values()})

    def parts_of(self, name: str) -> list[str]:
        """`name` itself, or its shards `name_0`, `name_1`, ... or `name/part_0`, ... in order.

        Variables that TensorFlow itself partitioned need no joining: the reader does that.
        """
        if name in self.shapes:
            return [name]
        found = filter(None, map(_SHARD.fullmatch, self.shapes))
        shards = {int(match[2]): match[0] for match in found if match[1] == name}
        return [shards[i] for i in sorted(shards)] if set(shards) == set(range(len(shards))) else []

    def read(self, parts: list[str]) -> Array:
        with self._reading():
            arrays = [self._reader.get_tensor(self._read_from.get(part, part)) for part in parts]
        return np.asarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
            raise UserError(
                f"{self.prefix} is not a whole TensorFlow checkpoint: {error}"
            ) from None


def _is_training_state(name: str) -> bool:
    leaf = name.rpartition("/")[2]
    return bool(_COUNTER.fullmatch(leaf) or ("/" in name and _SLOT.fullmatch(leaf)))


def _find_prefix(path: Path) -> Path:
    """Takes a checkpoint's prefix, any of its files, or a folder (for its latest step)."""
    if path.is_dir():
        prefixes = [index.with_suffix("") for index in path.glob("*.index")]
        if not prefixes:
            content = some_of(sorted(entry.name for entry in path.iterdir())) or "nothing"
            raise UserError(f"{path} should hold a checkpoint's .index file, but has: {content}.")
        return max(prefixes, key=lambda p: [int(number) for number in re.findall(r"\d+", p.name)])
    prefix = path.with_name(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path.name))
    if not (prefix.is_file() or Path(f"{prefix}.index").is_file()):
        raise UserError(f"{prefix}.index does not exist, so {path} names no checkpoint.")
    return prefix
