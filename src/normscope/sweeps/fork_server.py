"""Starting `train` commands as forks of a server that has imported TensorFlow, and used no device.

The server is a new process, because its owner may have run TensorFlow, which no fork survives. It
runs one job at a time, and its standard input is the connection to its owner. It gets a `_Request`
and the job's three streams. The job answers with its process id, and the server with the exit code.
"""

import atexit
import importlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
import psutil

from normscope.config.option_files import CONF_DIR
from normscope.stop_requests import STOP_SIGNALS

# Nothing reads these on import. If any other variable changes, a new server starts.
_OF_ONE_JOB = ("CUDA_VISIBLE_DEVICES", "WANDB_NAME", "WANDB_RUN_GROUP")
_POLL_SECONDS = 0.01
_MOST_COMPILED_BYTES = 2**27


@dataclass(frozen=True)
class _Request:
    arguments: list[str]
    folder: Path
    environment: dict[str, str]


class _Server:
    """The owner's end."""

    def __init__(self, request: _Request, log: IO[bytes]) -> None:
        self._conditions = _conditions(request)
        self._scratch = TemporaryDirectory(prefix="normscope-", ignore_cleanup_errors=True)
        self._compiled = Path(self._scratch.name, "xla")
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(  # With -P, no code comes from the working directory.
                [sys.executable, "-Pm", "normscope.commands.forked_train", self._scratch.name],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd=request.folder,
                env=sharing_compiled_code(request.environment, self._compiled),
            )

    def can_serve(self, request: _Request) -> bool:
        return self.process.poll() is None and self._conditions == _conditions(request)

    def limit_compiled_code(self) -> None:
        """Between two jobs. Jobs of ever new shapes would fill the disk."""
        if sum(file.stat().st_size for file in self._compiled.glob("*")) > _MOST_COMPILED_BYTES:
            shutil.rmtree(self._compiled)

    def end(self) -> int:
        self.connection.close()
        self.process.kill()
        code = self.process.wait()
        self._scratch.cleanup()
        return code


def sharing_compiled_code(environment: dict[str, str], folder: Path) -> dict[str, str]:
    """XLA keeps in `folder` what it compiles for the CPU, and loads it for the same computation.

    That is machine code, so the folder is private and ends with its server.
    """
    ours = (
        f'--tf_xla_persistent_cache_directory="{folder}" --tf_xla_persistent_cache_device_types=CPU'
    )
    return environment | {"TF_XLA_FLAGS": f"{ours} {environment.get('TF_XLA_FLAGS', '')}"}


_idle: list[_Server] = []  # Several, if several threads have run jobs at once.


class ForkedJob:
    """Has what a sweep needs of `subprocess.Popen`."""

    def __init__(self, request: _Request, output: int, log: IO[bytes]) -> None:
        self.returncode: int | None = None
        self._pid: int | None = None
        self._server = server = _server_for(request, log)
        with suppress(ConnectionError):  # `wait` tells how the server has ended.
            server.connection.send(request)
            for stream in (0, output, log.fileno()):
                send_handle(server.connection, stream, server.process.pid)

    def wait(self, timeout: float | None = None) -> int:
        while self.returncode is None:
            if not self._server.connection.poll(timeout):
                raise subprocess.TimeoutExpired("normscope train", timeout or 0)
            try:
                kind, number = self._server.connection.recv()
            except (EOFError, ConnectionError):  # The job ends with it, and in the same way.
                self._kill()
                self.returncode = self._server.process.wait()
                self._server.end()
                break
            if kind == "pid":
                self._pid = number
            else:
                self.returncode = number
                self._server.limit_compiled_code()
                _idle.append(self._server)
        return self.returncode

    def terminate(self) -> None:
        if self.returncode is not None:
            return
        if self._pid is None:  # The server is importing, so there is nothing to save.
            self._server.process.kill()
        else:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGTERM)

    def _kill(self) -> None:
        if self._pid is not None:
            with suppress(psutil.Error):
                job = psutil.Process(self._pid)
                job.kill()
                job.wait(timeout=2)  # Its run counts as running until it is gone.


def start_training(
    arguments: Sequence[str], folder: Path, environment: dict[str, str], log: IO[bytes], shown: bool
) -> ForkedJob | subprocess.Popen[bytes]:
    """Starts `normscope train`. Its errors go to `log`, and so does its output unless `shown`."""
    output = 1 if shown else log.fileno()
    if sys.platform == "linux":  # Windows cannot fork, and macOS' libraries may crash in a fork.
        return ForkedJob(_Request(list(arguments), folder, environment), output, log)
    command = [sys.executable, "-Pm", "normscope", "train", *arguments]
    return subprocess.Popen(command, stdout=output, stderr=log, cwd=folder, env=environment)


@atexit.register
def shut_down() -> None:
    """Ends this process's server, and frees its memory. A later job starts another."""
    while _idle:
        _idle.pop().end()


def _server_for(request: _Request, log: IO[bytes]) -> _Server:
    with suppress(IndexError):
        while not (server := _idle.pop()).can_serve(request):
            server.end()
        return server
    return _Server(request, log)


def _conditions(request: _Request) -> tuple[object, ...]:
    """What a server takes in for good."""
    shared = {name: value for name, value in request.environment.items() if name not in _OF_ONE_JOB}
    options = {path: path.read_bytes() for path in CONF_DIR.rglob("*.yaml") if path.is_file()}
    return os.getpid(), sys.executable, shared, options


def serve(scratch: Path, before_each: Callable[[], None]) -> list[str]:
    """The server's loop. It returns only in a fork, with the arguments of that fork's job."""
    connection, pid = Connection(os.dup(0)), None
    with suppress(EOFError, ConnectionError):  # The owner has ended. A running job goes on.
        while True:
            request, streams = connection.recv(), [recv_handle(connection) for _ in range(3)]
            before_each()
            # A terminal signals all of its processes, and the job's exit code must still get out.
            handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
            sys.stdout.flush()
            pid = os.fork()
            code = _exit_code(pid, connection) if pid else None
            for number, handler in handlers.items():
                signal.signal(number, handler)
            if pid == 0:
                with connection:
                    connection.send(("pid", os.getpid()))
                _become(request, streams)
                return list(request.arguments)
            pid = None
            for stream in streams:
                os.close(stream)
            connection.send(("exit code", code))
    if pid is None:  # An owner that was killed could not do this.
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # Python would take a second to clear TensorFlow away.


def _exit_code(pid: int, connection: Connection) -> int:
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if connection.poll(_POLL_SECONDS):  # During a job, the owner says nothing.
            raise EOFError
    return os.waitstatus_to_exitcode(ended[1])


def _become(request: _Request, streams: Sequence[int]) -> None:
    """Gives a fork what a new process would have of its own."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # The server's own object takes its stream for a file.
    by_line = os.isatty(1) or os.environ.get("PYTHONUNBUFFERED")
    output = os.fdopen(1, "w", 1 if by_line else -1, sys.stdout.encoding, closefd=False)
    sys.stdout = sys.__stdout__ = output  # type: ignore[misc]
    sys.argv[1:] = ["train", *request.arguments]
    os.chdir(request.folder)
    for name in _OF_ONE_JOB:
        os.environ.pop(name, None)
        if name in request.environment:
            os.environ[name] = request.environment[name]
    importlib.invalidate_caches()
    np.random.seed()
