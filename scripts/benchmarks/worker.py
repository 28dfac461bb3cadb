"""A contender's side of the benchmark: it waits for its turn. This also runs on Python 3.7."""

from __future__ import annotations

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

REPLY = "benchmark-reply "


def serve(turn: Callable[[int], dict[str, Any]], **facts: int) -> None:
    """Each line of input asks for that many steps. `turn` returns lists of seconds by name."""
    for line in sys.stdin:
        reply(turn(int(line)), **facts)


def reply(seconds: dict[str, Any], **facts: int) -> None:
    print(REPLY + json.dumps({"seconds": seconds, "peak_bytes": peak_bytes(), **facts}), flush=True)


def peak_bytes(process: int | str = "self") -> int:
    """On Linux, `getrusage` would also count the process that started this one."""
    status = Path(f"/proc/{process}/status")
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def timed(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def interval(step: Callable[[], object], count: int) -> dict[str, list[float]]:
    """Of steps of which one is logged: the mean, which counts that one, and the median."""
    return mean_and_median([timed(step) for _ in range(count)])


def mean_and_median(seconds: list[float]) -> dict[str, list[float]]:
    return {"step": [statistics.mean(seconds)], "quiet": [statistics.median(seconds)]}


def serve_steps(step: Callable[[], object], **facts: int) -> None:
    serve(lambda count: {"step": [timed(step) for _ in range(count)]}, **facts)
