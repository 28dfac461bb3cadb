"""One writer for a folder, and telling from outside whether it still lives.

Some cluster file systems have no `flock`, or one that holds only within a node. So the writer also
keeps a heartbeat file fresh.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from normscope.errors import UserError
from normscope.files import is_locked, write_json

HEARTBEAT = ".alive"
_BEAT_SECONDS, _SILENCE_SECONDS = 10, 90  # SLURM waits 120 before it starts a requeued job.


def has_writer(folder: Path) -> bool:
    """Looking changes no file."""
    return is_locked(folder / ".lock") or _is_beating(folder)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so it is never stale."""
    taken = f"Another process is writing to {folder}. Stop it, or wait until it ends."
    try:
        # A reader that looks at the lock holds it for an instant.
        held = FileLock(folder / ".lock").acquire(timeout=0.3)
    except Timeout:
        raise UserError(taken) from None
    except OSError as error:
        raise UserError(f"{folder} cannot be written to: {error.strerror}.") from None
    with held:
        if _is_beating(folder):
            raise UserError(f"{taken} One that was killed counts for {_SILENCE_SECONDS} seconds.")
        with _beating(folder / HEARTBEAT):
            yield


@contextmanager
def _beating(path: Path) -> Iterator[None]:
    writer = {"host": socket.gethostname(), "pid": os.getpid(), "inode": path.parent.stat().st_ino}
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(path)

    with suppress(OSError):  # A full disk is reported by the writes that matter.
        write_json(path, writer)
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        with suppress(OSError):
            path.unlink()


def _is_beating(folder: Path) -> bool:
    """On the writer's own machine, its process tells at once. A copy has no writer."""
    path = folder / HEARTBEAT
    with suppress(OSError, ValueError, KeyError, TypeError, psutil.Error):
        writer, age = json.loads(path.read_bytes()), time.time() - path.stat().st_mtime
        if age > _SILENCE_SECONDS or writer["inode"] != folder.stat().st_ino:
            return False
        if writer["host"] != socket.gethostname():
            return True
        process = psutil.Process(writer["pid"])
        is_reused = process.create_time() > path.stat().st_mtime + 2  # As in a restarted container.
        return process.status() != psutil.STATUS_ZOMBIE and not is_reused
    return False
