"""The fork server's process: it does once what all jobs would do alike, and forks into `train`.

It imports TensorFlow and the loop at once. Which other modules and option files the jobs need, it
learns from the notes that each job leaves. Nothing that it imports may run an op or list the
devices, and a user's modules are left to the jobs. Its argument is a folder that ends with it.
"""

import atexit
import gc
import io
import logging
import os
import pickle
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from normscope.commands.main import run_command
from normscope.startup import load_tensorflow


def _serve_and_train() -> int:
    atexit.register(_exit_quickly)  # Before the libraries' handlers, so that it runs after them.
    gc.disable()
    from normscope.commands import train
    from normscope.config.option_files import CONF_DIR, built_in_sections
    from normscope.internals import quick_hydra
    from normscope.sweeps.fork_server import serve

    load_tensorflow()
    import_module("normscope.training.job")
    quick_hydra.install(CONF_DIR)
    built_in_sections()
    with TemporaryFile(buffering=0) as notes:
        arguments = serve(
            Path(sys.argv[1]), before_each=lambda: _learn(notes, quick_hydra.REMEMBERED)
        )
        gc.enable()
        try:
            return train.main(arguments)
        finally:
            modules = [name for name in list(sys.modules) if name.startswith("normscope.")]
            with suppress(OSError):
                pickle.dump((modules, quick_hydra.REMEMBERED), notes)


def _learn(notes: IO[bytes], remembered: dict[object, bytes]) -> None:
    notes.seek(0)
    with suppress(Exception):  # The notes may be missing or cut short. They only save time.
        modules, of_hydra = pickle.loads(notes.read())
        remembered |= of_hydra
        for name in modules:
            import_module(name)
    notes.seek(0)
    notes.truncate()
    gc.freeze()  # A fork that searched these objects for cycles would copy all of their pages.


def _exit_quickly() -> None:
    """Python would take TensorFlow apart object by object, which copies the server's pages."""
    if isinstance(_exit_code, int):
        logging.shutdown()
        left_open = [one for one in gc.get_objects() if issubclass(type(one), io.IOBase)]
        for file in (*left_open, sys.stdout, sys.stderr):
            with suppress(Exception):
                file.flush()
        os._exit(_exit_code)


if __name__ == "__main__":
    _exit_code: object = None
    try:
        run_command(_serve_and_train)
    except SystemExit as ending:
        _exit_code = ending.code
        raise
