"""The process that `normscope.train` starts: the `train` command, with a reply for its caller.

The first argument is the reply's file. It gets the run's `folder`, or the `refusal` of the input.
"""

import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from normscope.commands.main import run_command
from normscope.errors import UserError
from normscope.files import write_json


def _train(reply: Path, arguments: Sequence[str]) -> int:
    # Jupyter interrupts a kernel's children too, and the caller then asks this one to stop.
    signal.signal(signal.SIGINT, lambda *_: None)
    from normscope.commands import train  # This takes long enough to be interrupted.

    try:
        return train.main(arguments, lambda path: write_json(reply, {"folder": str(path)}))
    except UserError as error:
        write_json(reply, {"refusal": str(error)})
        return 2


if __name__ == "__main__":
    sys.excepthook = traceback.print_exception  # Python's own cannot show the lines of a cell.
    run_command(lambda: _train(Path(sys.argv[1]), sys.argv[2:]))
