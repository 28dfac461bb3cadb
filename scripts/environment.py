"""Creates or repairs .venv with the standard library alone. Arguments are extras to add.

`cpu` or `cuda` among them chooses the build of TensorFlow, and that choice stays.
"""

import fcntl
import hashlib
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
_BUILDS = ("cpu", "cuda")


class Environment:
    """The receipt is written last, so an install that was cut short is never taken for whole."""

    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, root / ".venv"
        self.python = self.folder / "bin" / "python"
        self._receipt = self.folder / "normscope-receipt.json"
        self._unfinished = self.folder / "normscope-unfinished"

    def ensure(self, extras: Sequence[str]) -> None:
        # Jobs that start together wait for one install.
        with (self.root / ".venv.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            receipt = self._read_receipt()
            wanted = sorted({*extras, *receipt.get("extras", ())} - set(_BUILDS))
            asked = {build for build in _BUILDS if build in extras}
            if len(asked) > 1:
                sys.exit("error: cpu and cuda are two builds of TensorFlow. Choose one.")
            chosen = asked.pop() if asked else receipt.get("chosen")
            # A login node without a GPU does not undo a CUDA install.
            build = chosen or ("cuda" if receipt.get("build") == "cuda" or _has_gpu() else "cpu")
            damaged = (
                self._unfinished.exists()
                or not self.python.exists()
                or receipt.get("root", str(self.root)) != str(self.root)
            )
            complete = set(receipt.get("packages", ())) <= set(self._packages())
            inputs = self._inputs([build, *wanted])
            if not damaged and complete and receipt.get("inputs") == inputs:
                if chosen != receipt.get("chosen"):
                    self._receipt.write_text(json.dumps(receipt | {"chosen": chosen}))
                return
            print(
                f"Setting up .venv with the {build.upper()} build of TensorFlow.", file=sys.stderr
            )
            if damaged or not complete or receipt.get("build", build) != build:
                self._create()
            self._install([build, *wanted])
            done = {"root": str(self.root), "inputs": inputs, "build": build, "extras": wanted}
            self._receipt.write_text(
                json.dumps(done | {"chosen": chosen, "packages": self._packages()})
            )
            self._unfinished.unlink()

    def _create(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(exist_ok=True)
        self._unfinished.touch()
        if shutil.which("uv"):
            self._run("uv", "venv", "-q", "--allow-existing", "-p", sys.executable, self.folder)
        else:
            self._run(sys.executable, "-m", "venv", self.folder)

    def _install(self, extras: Sequence[str]) -> None:
        self._unfinished.touch()
        what = ["--quiet", "-c", "constraints.txt", "-e", f".[{','.join(extras)}]"]
        if shutil.which("uv"):
            # Without compiled bytecode, importing TensorFlow takes twice as long.
            self._run("uv", "pip", "install", "--compile-bytecode", "-p", self.python, *what)
            return
        if not (self.folder / "bin" / "pip").exists():  # uv made this environment.
            self._run(self.python, "-m", "ensurepip", "--default-pip")
        self._run(self.python, "-m", "pip", "install", "--disable-pip-version-check", *what)

    def _run(self, *command: str | Path) -> None:
        if subprocess.run(command, cwd=self.root, stdout=sys.stderr).returncode:
            sys.exit("error: the set-up failed, as shown above. The next call starts it afresh.")

    def _read_receipt(self) -> dict[str, Any]:
        try:
            return json.loads(self._receipt.read_text())
        except (OSError, ValueError):
            return {}

    def _inputs(self, extras: Sequence[str]) -> str:
        files = [(self.root / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
        return hashlib.sha256(repr((files, extras)).encode()).hexdigest()

    def _packages(self) -> list[str]:
        """Without versions, so that upgrading a package by hand does not count as damage."""
        entries = self.folder.glob("lib/python*/site-packages/*")
        return sorted({entry.name.split("-")[0] for entry in entries if entry.is_dir()})


def _has_gpu() -> bool:
    """Here or, on a login node, anywhere in the SLURM cluster."""
    return _output_of("nvidia-smi", "-L").startswith("GPU") or "gpu" in _output_of("sinfo", "-ho%G")


def _output_of(*command: str) -> str:
    try:
        ran = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if ran.returncode else ran.stdout


if __name__ == "__main__":
    try:
        Environment(ROOT).ensure(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
