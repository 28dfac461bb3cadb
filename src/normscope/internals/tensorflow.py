"""TensorFlow's private interface."""

from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record


def is_under_tape() -> bool:
    """Whether a gradient tape is recording."""
    return bool(record.could_possibly_record())


def tapes_paused() -> AbstractContextManager[None]:
    return record.stop_recording()


def current_graph() -> Any:
    """None when running eagerly. A loop's body and a nested function are graphs of their own."""
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def replica_copy(variable: tf.Variable) -> tf.Variable:
    """The calling replica's copy. Assigning to the mirrored whole would average the copies."""
    if isinstance(variable, tf.distribute.DistributedValues):
        return variable._get()
    return variable
