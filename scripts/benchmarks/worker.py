"""A contender's side of the benchmark: it waits for its turn. This also runs on Python 3.7."""

from __future__ import annotations

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

REPLY = "benchmark-reply "


def serve(turn: Callable[[int], dict[str, Any]], **facts: int) -> None:
    """Each line of input asks for that many steps. `turn` returns lists of seconds by name."""
    for line in sys.stdin:
        seconds = turn(int(line))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        reply = {"seconds": seconds, "peak_bytes": peak, **facts}
        print(REPLY + json.dumps(reply), flush=True)


def timed(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def serve_steps(step: Callable[[], object], **facts: int) -> None:
    serve(lambda count: {"step": [timed(step) for _ in range(count)]}, **facts)
