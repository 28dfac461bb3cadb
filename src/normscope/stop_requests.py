"""Turning the signals that would end a run into a request to stop after the current step."""

import os
import select
import signal
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType

# A closed terminal sends SIGHUP, and submitit has SLURM send SIGUSR2 before a job's time is up.
_FURTHER = [getattr(signal, name) for name in ("SIGHUP", "SIGUSR2") if hasattr(signal, name)]
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *_FURTHER)


@dataclass
class StopRequest:
    signal_number: int | None = None


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """A repeated signal changes nothing: launchers and terminals often deliver it twice."""
    request = StopRequest()

    def note(number: int, frame: FrameType | None) -> None:
        request.signal_number = number
        if signal.Signals(number).name == "SIGHUP":
            _silence_lost_output()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, *_terminating_signals()] if in_main_thread else []
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def exit_on_signals() -> None:
    """For set-up, which has nothing to save. Unlike the default, it lets a run say how it ended."""
    for number in _terminating_signals():
        signal.signal(number, _exit)


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def _terminating_signals() -> list[int]:
    """`nohup` ignores SIGHUP, and submitit handles SIGUSR2 itself. Both are left as they are."""
    further = (n for n in _FURTHER if signal.getsignal(n) in (signal.SIG_DFL, _exit))
    return [signal.SIGTERM, *further]


def _silence_lost_output() -> None:
    """Printing to a terminal or a pipe that is gone would fail before the checkpoint is saved."""
    time.sleep(0.1)  # The reader of a pipe gets the same signal.
    for descriptor in (1, 2):
        with suppress(OSError):
            watched = select.poll()
            watched.register(descriptor, select.POLLERR | select.POLLHUP)
            if stat.S_ISCHR(os.fstat(descriptor).st_mode) or watched.poll(0):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
