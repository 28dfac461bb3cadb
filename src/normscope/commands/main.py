"""`normscope COMMAND`: finds the command, and shows a user's error as one message."""

import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from normscope.errors import UserError, suggest
from normscope.files import full_disk_reason
from normscope.startup import collect_garbage_less_often

COMMANDS = {
    "train": "Train a model, sweep over settings, or resume a run.",
    "evaluate": "Score a run's weights on its own data or on other data.",
    "predict": "Apply a run's model to images, folders or videos.",
    "export": "Write a run's model as a SavedModel, and as a .keras file.",
    "diagnose": "Say what went wrong in a run, where and when.",
    "repair": "Try fixes for a run, and keep those that help.",
    "report": "Compare runs on one page that opens offline.",
    "compare": "Say where two runs part, or which layers differ between two settings.",
    "similarity": "Map how alike the layers of two runs or checkpoints are.",
    "errors": "Show what a run gets wrong, or where two runs disagree.",
    "dashboard": "Open TensorBoard on a folder of runs.",
    "import-tf1": "Turn a TensorFlow 1 checkpoint into a run directory.",
    "transfer": "Measure how well the encoders of trained runs serve other tasks.",
    "doctor": "Check that this machine trains rightly, and how fast.",
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    run_command(lambda: _dispatch(arguments))


def run_command(command: Callable[[], int]) -> NoReturn:
    """Exits with the command's code, or with 2 after a mistake that the user can fix."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # An accent must not crash an ASCII terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("normscope")
    logger.handlers, logger.propagate = [_StandardError()], False
    logger.setLevel(logging.INFO)
    logging.getLogger("hydra").setLevel(logging.CRITICAL)  # It logs what it then raises.
    collect_garbage_less_often()
    try:
        code = command()
        sys.stdout.flush()  # It may go to a file on a full disk.
        sys.exit(code)
    except UserError as error:
        _exit_with(str(error), 2)
    except Exception as error:
        reason = full_disk_reason(error)
        if reason is None:
            raise
        what = f" {error.filename}" if isinstance(error, OSError) and error.filename else ""
        _exit_with(f"Writing{what} failed: {reason}. Make room, and try again.", 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _exit_with(message: str, code: int) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    with suppress(OSError):
        print(f"error: {message}", file=sys.stderr)
    sys.exit(code)


def _dispatch(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: normscope COMMAND [ARGUMENTS]\n")
        for name, summary in COMMANDS.items():
            print(f"  {name:12}{summary}")
        print("\n`normscope COMMAND --help` says more.")
        return 0
    name = arguments[0]
    if name not in COMMANDS:
        raise UserError(f"{name} is not a command. {suggest(name, COMMANDS)}")
    return import_module(f"normscope.commands.{name.replace('-', '_')}").main(arguments[1:])


class _StandardError(logging.Handler):
    """Looks the stream up at each message, because the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        print(label + record.getMessage(), file=sys.stderr, flush=True)
