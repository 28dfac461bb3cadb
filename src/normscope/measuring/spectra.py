"""What the singular values tell of a kernel or an activation. This runs on the host."""

import math
from collections.abc import Mapping

import keras
import numpy as np

from normscope.blas import in_threads
from normscope.interface import Array
from normscope.measuring.kernels import layout_of
from normscope.measuring.measurer import Measurer
from normscope.measuring.naming import named_layers
from normscope.runs import tags

DECOMPOSING = "Measuring the spectra of the kernels"

_TAGS = tags.SPECTRAL_NORM, tags.STABLE_RANK
_ELEMENTWISE = ("bias", "gamma", "beta", "alpha")  # These may have several axes too.
_FEW_EIGENVALUES = 128  # Up to this many, finding all is quicker than iterating for one.


def kernel_spectra(measurer: Measurer, variables: Mapping[str, keras.Variable]) -> dict[str, float]:
    """The tags of those `variables` that are kernels or tables."""
    if tags.SPECTRA not in measurer.names:
        return {}
    layers = named_layers(measurer.model.taps.model, numbering=True)

    def is_logged(name: str) -> bool:
        is_matrix = len(variables[name].shape) > 1 and name.rpartition("/")[2] not in _ELEMENTWISE
        return is_matrix and any(measurer.keeps(f"{each}/{name}") for each in _TAGS)

    def measure(name: str) -> tuple[float, float]:
        layout = layout_of(name, variables[name].shape, layers.get(name.rpartition("/")[0]))
        ordered = np.asarray(values[name]).transpose(layout.axes)
        return spectral_norm_and_stable_rank(ordered.reshape(-1, *layout.shape[-2:]))

    values = {name: variables[name].value.read_value() for name in filter(is_logged, variables)}
    count = sum(math.prod(variables[name].shape) for name in values)
    return {
        f"{collection}/{name}": number
        for name, pair in zip(values, in_threads(measure, list(values), count), strict=True)
        for collection, number in zip(_TAGS, pair, strict=True)
        if measurer.keeps(f"{collection}/{name}")
    }


def spectral_norm_and_stable_rank(matrices: Array) -> tuple[float, float]:
    """The largest singular value, and the sum of the squares of all over its square.

    `matrices` [stack, rows, columns] act side by side, as the blocks of one diagonal.
    """
    peak = float(np.maximum(matrices.max(), -matrices.min()))
    if peak == 0:
        return 0.0, 0.0
    if not math.isfinite(peak):
        return peak, math.nan
    grams = [_gram(matrix) for matrix in (matrices / peak).astype(np.float32, copy=False)]
    largest = max(map(_largest_eigenvalue, grams))
    return peak * math.sqrt(largest), sum(
        float(gram.trace(dtype=float)) for gram in grams
    ) / largest


def effective_rank(rows: Array, rounding: float) -> float:
    """Roy and Vetterli's, of [rows, channels] less their mean. It is 0 if all rows are the same.

    `rounding` is the entries' relative error. It is alike in all directions, and so would give a
    layer that has collapsed to one point a high rank. Singular values of its size do not count.
    """
    values = rows.astype(np.float64)
    mean = np.ones(len(values)) @ values / len(values)
    if not np.isfinite(mean).all():
        return math.nan
    values -= mean
    gram = _gram(values)
    rms = math.sqrt(gram.trace() / values.size + mean @ mean / len(mean))
    singular = np.sqrt(np.linalg.eigvalsh(gram).clip(0))
    singular = singular[singular > rounding * rms * sum(map(math.sqrt, values.shape))]
    if not singular.size:
        return 0.0
    shares = singular / singular.sum()
    return float(np.exp(-np.sum(shares * np.log(shares))))


def _gram(matrix: Array) -> Array:
    """The smaller one. Its eigenvalues are the squared singular values, and quicker to find."""
    tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    return np.asarray(tall.T @ tall)


def _largest_eigenvalue(gram: Array) -> float:
    from scipy.linalg import eigvalsh  # These are slow to import.
    from scipy.sparse.linalg import eigsh

    if len(gram) <= _FEW_EIGENVALUES or not gram.any():
        last = [len(gram) - 1] * 2
        return float(eigvalsh(gram, subset_by_index=last, check_finite=False)[0])
    start = np.random.default_rng(0).normal(size=len(gram))
    return float(eigsh(gram.astype(float), 1, v0=start, tol=1e-5, return_eigenvectors=False)[0])
