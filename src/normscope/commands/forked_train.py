"""The fork server's process: it does once what all jobs would do alike, and forks into `train`."""

import gc
from importlib import import_module

from normscope.commands.main import run_command
from normscope.startup import load_tensorflow


def _serve_and_train() -> int:
    gc.disable()
    from normscope.commands import train
    from normscope.sweeps.fork_server import serve

    _warm_up()
    gc.freeze()  # A fork that searched these objects for cycles would copy all of their pages.
    gc.enable()
    return train.main(serve())


def _warm_up() -> None:
    """Nothing here may run an op, list the devices, start a thread or import a user's module."""
    load_tensorflow()
    import_module("normscope.training.job")


if __name__ == "__main__":
    run_command(_serve_and_train)
