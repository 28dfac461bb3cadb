"""Keeping NumPy's and SciPy's linear algebra from competing with TensorFlow for the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

_MANY_VALUES = 2**19  # With fewer, the threads would mostly wait for Python.
_MOST_THREADS = 4


def one_blas_thread() -> AbstractContextManager[Any]:
    """Further threads gain little on small matrices, and spin for a while after each product."""
    limit: AbstractContextManager[Any] = _controller().limit(limits=1, user_api="blas")
    return limit


def in_threads(function: Callable[[T], U], items: Sequence[T], values: int) -> list[U]:
    """Decompositions of matrices with so many `values` in all, each on one core."""
    with one_blas_thread():
        if values < _MANY_VALUES:
            return list(map(function, items))
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            return list(pool.map(function, items))


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 - It loads a BLAS of its own, and takes long to import.

    return ThreadpoolController()
