"""What the singular values tell of a kernel or an activation. This runs on the host."""

import math

import numpy as np
from scipy.sparse.linalg import svds

from normscope.interface import Array

_FEW_SINGULAR_VALUES = 192  # Up to this many, finding all is quicker than iterating for one.


def spectral_norm_and_stable_rank(matrix: Array) -> tuple[float, float]:
    """The largest singular value, and the sum of the squares of all over its square."""
    values = matrix.astype(np.float64)
    size = float(np.linalg.norm(values))
    if not size or not math.isfinite(size):
        return size, size and math.nan
    values /= size
    if min(values.shape) <= _FEW_SINGULAR_VALUES:
        largest = _singular_values(values).max()
    else:
        (largest,) = svds(values, 1, tol=1e-4, return_singular_vectors=False, rng=0)
    return float(size * largest), float(largest**-2)


def effective_rank(rows: Array, rounding: float) -> float:
    """Roy and Vetterli's, of [rows, channels] less their mean. It is 0 if all rows are the same.

    `rounding` is the entries' relative error. It is alike in all directions, and so would give a
    layer that has collapsed to one point a high rank. Singular values of its size do not count.
    """
    values = rows.astype(np.float64)
    rms = float(np.linalg.norm(values)) / math.sqrt(values.size)
    if not math.isfinite(rms):
        return math.nan
    singular = _singular_values(values - values.mean(axis=0))
    singular = singular[singular > rounding * rms * sum(map(math.sqrt, values.shape))]
    if not singular.size:
        return 0.0
    shares = singular / singular.sum()
    return float(np.exp(-np.sum(shares * np.log(shares))))


def _singular_values(matrix: Array) -> Array:
    """From the smaller Gram matrix, which is several times quicker than a decomposition."""
    tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    return np.asarray(np.sqrt(np.linalg.eigvalsh(tall.T @ tall).clip(0)))
