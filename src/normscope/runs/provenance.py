"""Which code and packages made a run."""

import platform
import subprocess
from importlib import metadata
from pathlib import Path

from normscope import __version__

_PACKAGES = ("tensorflow", "tensorflow-cpu", "keras", "numpy", "hydra-core", "tensorboard", "wandb")
_CHECKOUT = Path(__file__).resolve().parents[3]


def versions() -> dict[str, str]:
    found = {"normscope": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        try:
            found[package.removesuffix("-cpu")] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    return found


def commit() -> str | None:
    """None for an installed copy, which has no history."""
    return _git("rev-parse", "--verify", "HEAD").strip() or None


def uncommitted_diff() -> str:
    """Changes to tracked files, and new files under src/ and conf/, as one patch."""
    new_files = _git("ls-files", "-z", "--others", "--exclude-standard", "src", "conf")
    patches = [
        _git("diff", "--no-color", "--no-index", "--", "/dev/null", name)
        for name in new_files.split("\0")
        if name
    ]
    return _git("diff", "--no-color", "--no-ext-diff", "HEAD") + "".join(patches)


def _git(*arguments: str) -> str:
    if not (_CHECKOUT / ".git").exists():
        return ""
    try:
        done = subprocess.run(["git", *arguments], cwd=_CHECKOUT, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
