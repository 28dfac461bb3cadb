"""`normscope dashboard [DIR]`."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from normscope.errors import UserError
from normscope.files import local_path
from normscope.runs.sweep import runs_under
from normscope.stop_requests import stop_requests

_RESCAN_SECONDS = 20


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope dashboard", description="Open TensorBoard on this machine only, until Ctrl-C."
    )
    parser.add_argument(
        "paths", nargs="*", type=local_path, metavar="DIR", help="runs, sweeps or folders (outputs)"
    )
    parser.add_argument("--port", type=int, help="6006 or the next free one; 0 takes any")
    options = parser.parse_intermixed_args(arguments)
    if not 0 <= (options.port or 0) < 2**16:
        raise UserError(f"--port is {options.port}, but should be between 0 and 65535.")
    paths = options.paths or [Path("outputs")]
    runs = runs_under(paths)
    from normscope.review.tensorboard_view import View, serve

    with stop_requests() as request, tempfile.TemporaryDirectory(prefix="normscope-") as folder:
        view = View(Path(folder))
        view.add(runs)
        address = serve(view.folder, options.port, paths)
        print(f"TensorBoard shows {len(runs)} run{'s' if len(runs) > 1 else ''} at {address}")
        print("Press Ctrl-C to stop.", flush=True)
        scanned = time.monotonic()
        while request.signal_number is None:
            time.sleep(0.2)
            if time.monotonic() > scanned + _RESCAN_SECONDS:
                with suppress(UserError):
                    view.add(runs_under(paths))
                scanned = time.monotonic()
    return 0
