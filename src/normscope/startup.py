"""Setting up a process of our own, and loading TensorFlow without its start-up chatter."""

import atexit
import ctypes
import gc
import importlib.util
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from normscope.errors import UserError

# A level that the user set means that they want to read TensorFlow's own log.
_VERBOSE = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
_MALLOC_OPTIONS = {-1: 2**30, -2: 2**27, -3: 2**25}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD


@contextmanager
def native_log_hidden() -> Iterator[None]:
    """Holds back what C++ code writes to standard error, and shows it only after a crash."""
    if _VERBOSE:
        yield
        return
    sys.stderr.flush()
    terminal = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception as error:
            if not isinstance(error, UserError):
                held.seek(0)
                os.write(terminal, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(terminal, 2)
            os.close(terminal)


def collect_garbage_less_often() -> None:
    """For a process of our own. TensorFlow and its graphs are a million objects that stay alive,
    and Python would spend seconds on searching them for cycles, and more again on exit.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """For a process of our own. glibc would hand large tensors back to the system after each step,
    and the next step would fault their pages in again.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def load_tensorflow() -> None:
    """Imports TensorFlow and Keras. Commands call this once their input has passed its checks."""
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(
            "TensorFlow is not installed. Install normscope with its `cpu` or `cuda` extra, "
            "or start it through scripts/train."
        )
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with native_log_hidden():
        importlib.import_module("tensorflow")
        importlib.import_module("keras")
    if not _VERBOSE:
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
