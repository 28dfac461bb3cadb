"""Making the user's model in the process that called `normscope.repair`, and leaving no trace."""

import random
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import numpy as np
import tensorflow as tf

from normscope.config.trust import allowing_changed_code, trusting
from normscope.runtime.restoring import apart

T = TypeVar("T")

SEED = 0


def in_the_caller(precision: str, function: Callable[[], T]) -> T:
    """Under the seed of the runs, so that a model's random constants come out as they did there."""
    for gpu in tf.config.list_physical_devices("GPU"):
        with suppress(RuntimeError, ValueError):  # Too late, if the caller has used the GPU.
            tf.config.experimental.set_memory_growth(gpu, True)  # The trials need it too.
    states, path = (random.getstate(), np.random.get_state()), list(sys.path)
    random.seed(SEED)
    np.random.seed(SEED)
    try:
        with trusting(True), allowing_changed_code(True), warnings.catch_warnings(action="ignore"):
            return apart(precision, function)
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        sys.path[:] = path
