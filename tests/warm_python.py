"""A stand-in for `python`, whose processes begin with TensorFlow already imported.

Importing it takes longer than most runs of the tests. So a server imports it once, runs no op,
and forks for each command. The command itself is a small client. It hands its arguments, streams,
folder and environment to the fork, passes signals on, and ends as the fork ends.
"""

import atexit
import gc
import importlib
import json
import os
import resource
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)
# Not normscope, of which a command may ask for another copy, nor wandb, which reads its variables.
_IMPORTED = ("keras", "hydra", "pydantic.main", "pandas")


def trace_without_stacks():
    """TensorFlow notes the Python stack of every op that it traces, which no test reads."""
    from tensorflow.python.util import tf_stack

    own, here = tf_stack.extract_stack, tf_stack.extract_stack()
    tf_stack.extract_stack = lambda stacklevel=1: here
    # The stack points to the code of `own` without keeping it alive, and would crash its reader.
    tf_stack.extract_stack.replaced = own


def run_as_client(address):
    command = {
        "arguments": sys.argv[1:],
        "executable": sys.argv[0],
        "folder": str(Path.cwd()),
        "environment": dict(os.environ),
        "file_size": resource.getrlimit(resource.RLIMIT_FSIZE),
    }
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [b"."], [0, 1, 2])
    replies = connection.makefile()
    connection.sendall(json.dumps(command).encode() + b"\n")
    fork = int(replies.readline())
    for number in _PASSED_ON:
        signal.signal(number, lambda number, _: _signal(fork, number))
    code = int(replies.readline())
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code)


def _signal(process, number):
    with suppress(ProcessLookupError):
        os.kill(process, number)


def _serve(address):
    """Returns only in a fork, with the command to run. The server ends with its standard input."""
    gc.disable()
    for library in _IMPORTED:
        importlib.import_module(library)
    trace_without_stacks()
    gc.freeze()
    gc.enable()
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as connection:
                if os.fork() == 0:
                    return _fork_and_report(connection)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    shutil.rmtree(Path(address).parent)
    os._exit(0)


def _fork_and_report(connection):
    """Tells the client the fork's id and its exit code. Killing the client kills the fork."""
    streams = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile() as lines:
        command = json.loads(lines.readline())
    fork = os.fork()
    for number, stream in enumerate(streams):
        if fork == 0:
            os.dup2(stream, number)
        os.close(stream)
    if fork == 0:
        return command

    def kill_with_the_client():
        with suppress(OSError):
            connection.recv(1)
        _signal(fork, signal.SIGKILL)

    with suppress(OSError):
        connection.sendall(b"%d\n" % fork)
    threading.Thread(target=kill_with_the_client).start()
    code = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    with suppress(OSError):
        connection.sendall(b"%d\n" % code)
    os._exit(0)


def _run_as_python(arguments, executable, folder, environment, file_size):
    """Takes `SCRIPT`, `-c CODE`, `-m MODULE` and `-Pm MODULE`."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    resource.setrlimit(resource.RLIMIT_FSIZE, file_size)
    sys.executable = executable
    sys.dont_write_bytecode = bool(environment.get("PYTHONDONTWRITEBYTECODE"))
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    first, *rest = arguments
    if first in ("-c", "-m"):
        sys.path.insert(0, folder)
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], {"__name__": "__main__"})
    elif first in ("-m", "-Pm"):
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(first).absolute().parent))
        runpy.run_path(first, run_name="__main__")


@cache
def warm_python():
    """The path of the stand-in. The first call starts its server, which ends with this process."""
    folder = Path(tempfile.mkdtemp(prefix="warm-python-"))
    address, executable = str(folder / "socket"), folder / "python"
    environment = os.environ | {
        "PYTHONPATH": "",
        "KERAS_BACKEND": "tensorflow",
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    server = subprocess.Popen([sys.executable, "-P", __file__, address], env=environment, **pipes)
    atexit.register(server.stdin.close)
    said = []
    while (line := server.stdout.readline()) != b"ready\n":
        assert line, b"".join(said).decode()
        said.append(line)
    executable.write_text(
        f"#!{os.path.realpath(sys.executable)} -S\n"
        f"import sys; sys.path[0] = {str(Path(__file__).parent)!r}\n"
        f"import warm_python; warm_python.run_as_client({address!r})\n"
    )
    executable.chmod(0o755)
    return str(executable)


if __name__ == "__main__":
    _run_as_python(**_serve(sys.argv[1]))
