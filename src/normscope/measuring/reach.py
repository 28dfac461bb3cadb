"""The values that an output can take, and the way there from free numbers."""

import math
from collections.abc import Sequence

import numpy as np

from normscope.interface import Array

SQUASHING = ("softmax", "sigmoid")
_EDGE = 1e-7  # Keeps a probability's logarithm finite.
_RANGES = {
    "tanh": (-1.0, 1.0),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "softplus": (_EDGE, math.inf),
    "exp": (_EDGE, math.inf),
    "elu": (-1.0, math.inf),
    "selu": (-1.758, math.inf),
}


def reach_of(functions: Sequence[str], outputs: Array) -> str:
    """The last activation, `unit` for vectors of length 1, or "" if the output is free."""
    function = "".join(functions[-1:])
    is_vector = outputs.ndim > 1 and outputs.shape[-1] > 1
    adds_up = outputs.min() >= 0 and np.allclose(outputs.sum(axis=-1), 1, atol=0.02)
    if function == "softmax" and is_vector and not adds_up:
        return "sigmoid"  # It is over another axis.
    if function or not is_vector:
        return function
    if adds_up:
        return "softmax"
    return "unit" if np.allclose(np.linalg.norm(outputs, axis=-1), 1, atol=0.01) else ""


def reached(reach: str, free: Array) -> Array:
    """Logits become probabilities. Any other value becomes the nearest one within reach."""
    if reach == "sigmoid":
        return np.asarray(np.exp(-np.logaddexp(0, -free)))
    if reach in ("softmax", "log_softmax"):
        logs = free - np.logaddexp.reduce(free, axis=-1, keepdims=True)
        return np.asarray(np.exp(logs) if reach == "softmax" else logs)
    if reach == "unit":
        return np.asarray(free / np.maximum(np.linalg.norm(free, axis=-1, keepdims=True), 1e-30))
    return np.clip(free, *_RANGES.get(reach, (-math.inf, math.inf)))


def logits_of(function: str, shares: Array) -> Array:
    """What a softmax or a sigmoid would make these probabilities of."""
    logs = np.log(np.maximum(shares, _EDGE))
    rest = np.log(np.maximum(1 - shares, _EDGE)) if function == "sigmoid" else 0
    return np.asarray(logs - rest, shares.dtype)
