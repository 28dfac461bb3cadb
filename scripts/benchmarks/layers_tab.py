"""How long TensorBoard's Layers tab takes to open on many generated runs."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.scaling import generate_runs

_RUNS, _VISITS = 100, 3
_IS_DRAWN = """() => {
  const tab = document.querySelector("iframe")?.contentDocument;
  return tab?.body?.ariaBusy === "false" && tab.querySelector("#heat-map .ytick");
}"""


def opening_seconds() -> dict[str, Any]:
    """From the address to every section drawn. Each visit has an empty browser cache."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        return {"skipped": "Chromium is not installed"}
    with tempfile.TemporaryDirectory() as folder:
        generate_runs(Path(folder), _RUNS)
        command = [sys.executable, "-m", "normscope", "dashboard", folder, "--port=0"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = next(iter(server.stdout or ())).split()[-1]
                serving = time.perf_counter() - started
                return {"seconds_to_the_address": serving, "visits": _visits(chromium, address)}
            finally:
                server.terminate()


def _visits(chromium: str, address: str) -> list[dict[str, float]]:
    """`tab` leaves out the time before TensorBoard's own page asks for the tab."""
    from playwright.sync_api import sync_playwright

    visits = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for _ in range(_VISITS):
            with browser.new_context() as context:
                page = context.new_page()
                started = time.perf_counter()
                with page.expect_request("**/normscope/index.js"):
                    page.goto(address, wait_until="commit")
                asked = time.perf_counter()
                page.wait_for_function(_IS_DRAWN, polling=50, timeout=120_000)
                drawn = time.perf_counter()
                visits.append({"tab": drawn - asked, "with_tensorboard": drawn - started})
        browser.close()
    return visits
