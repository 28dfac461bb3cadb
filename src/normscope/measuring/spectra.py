"""What the singular values tell of a kernel or an activation. This runs on the host."""

import math
from collections.abc import Mapping

import keras
import numpy as np

from normscope.interface import Array
from normscope.measuring.kernels import layout_of
from normscope.measuring.measurer import Measurer
from normscope.measuring.naming import named_layers
from normscope.runs import tags

DECOMPOSING = "Measuring the spectra of the kernels"

_ELEMENTWISE = ("bias", "gamma", "beta", "alpha")  # These may have several axes too.
_FEW_SINGULAR_VALUES = 192  # Up to this many, finding all is quicker than iterating for one.


def kernel_spectra(measurer: Measurer, variables: Mapping[str, keras.Variable]) -> dict[str, float]:
    """The tags of those `variables` that are kernels or tables."""
    if tags.SPECTRA not in measurer.names:
        return {}
    scalars: dict[str, float] = {}
    layers = named_layers(measurer.model.taps.model, numbering=True)
    for name, variable in variables.items():
        owner, _, role = name.rpartition("/")
        both = f"{tags.SPECTRAL_NORM}/{name}", f"{tags.STABLE_RANK}/{name}"
        if len(variable.shape) < 2 or role in _ELEMENTWISE or not any(map(measurer.keeps, both)):
            continue
        layout = layout_of(name, variable.shape, layers.get(owner))
        matrices = variable.numpy().transpose(layout.axes).reshape(-1, *layout.shape[-2:])
        values = zip(both, spectral_norm_and_stable_rank(matrices), strict=True)
        scalars |= {tag: value for tag, value in values if measurer.keeps(tag)}
    return scalars


def spectral_norm_and_stable_rank(matrices: Array) -> tuple[float, float]:
    """The largest singular value, and the sum of the squares of all over its square.

    `matrices` [stack, rows, columns] act side by side, as the blocks of one diagonal.
    """
    values = matrices.astype(np.float64)
    size = float(np.linalg.norm(values))
    if size == 0:
        return 0.0, 0.0
    if not math.isfinite(size):
        return size, math.nan
    largest = max(map(_largest_singular_value, values / size))  # The tolerance is for size 1.
    return size * largest, largest**-2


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


def _largest_singular_value(matrix: Array) -> float:
    if min(matrix.shape) <= _FEW_SINGULAR_VALUES or not matrix.any():
        return float(_singular_values(matrix).max())
    from scipy.sparse.linalg import svds  # Its import takes a fifth of a second.

    return float(svds(matrix, 1, tol=1e-3, return_singular_vectors=False, rng=0)[0])


def _singular_values(matrix: Array) -> Array:
    """From the smaller Gram matrix, which is several times quicker than a decomposition."""
    tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    return np.asarray(np.sqrt(np.linalg.eigvalsh(tall.T @ tall).clip(0)))
