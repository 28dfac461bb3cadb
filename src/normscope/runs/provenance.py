"""Which code and packages made a run: normscope's own, and the user's."""

import platform
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from normscope import __version__
from normscope.files import module_place

_PACKAGES = ("tensorflow", "tensorflow-cpu", "keras", "numpy", "hydra-core", "tensorboard", "wandb")
_CHECKOUT = Path(__file__).resolve().parents[3]
_CODE = (".py", ".yaml")


class UserCode(NamedTuple):
    commit: str | None  # None outside a repository, where the diff holds the files whole.
    diff: str


def versions() -> dict[str, str]:
    found = {"normscope": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package.removesuffix("-cpu")] = metadata.version(package)
    return found


def commit() -> str | None:
    """None for an installed copy, which has no history."""
    return _head(_CHECKOUT) if (_CHECKOUT / ".git").exists() else None


def uncommitted_diff() -> str:
    """Changes to tracked files, and new files under src/ and conf/, as one patch."""
    if not (_CHECKOUT / ".git").exists():
        return ""
    untracked = _listed_files(_CHECKOUT, "--others", "--exclude-standard", "src", "conf")
    return _changes(_CHECKOUT) + _as_new(_CHECKOUT, untracked)


def places_of(modules: Iterable[str], folders: Sequence[Path]) -> list[Path]:
    """The file or package of each module that is not an installed one. Nothing is imported."""
    search = [*map(str, folders), *sys.path]
    found = dict.fromkeys(module_place(re.split("[.:]", name)[0], search) for name in modules)
    return [place.resolve() for place in found if place and "site-packages" not in str(place)]


def user_code(places: Sequence[Path]) -> UserCode:
    """Of the repository with the first of `places`, or without any, of the working directory.

    Of files that git does not track, it takes the code in `places` and the modules beside them.
    """
    home = places[0].parent if places else Path.cwd()
    top = _git(home, "rev-parse", "--show-toplevel").strip()
    root, head = (Path(top), _head(home)) if top else (home, None)
    beside = [path for place in places if place.is_file() for path in place.parent.glob("*.py")]
    inside = [path for place in places for path in place.rglob("*") if path.suffix in _CODE]
    tracked = {root / name for name in _listed_files(root)} if head else set()
    new = [path for path in sorted({*beside, *inside}) if path not in tracked]
    names = [str(path.relative_to(root) if path.is_relative_to(root) else path) for path in new]
    if root == _CHECKOUT:  # Its commit and its changes are recorded as normscope's.
        return UserCode(None, _as_new(root, names))
    return UserCode(head, (_changes(root) if head else "") + _as_new(root, names))


def _head(folder: Path) -> str | None:
    return _git(folder, "rev-parse", "--verify", "HEAD").strip() or None


def _changes(root: Path) -> str:
    return _git(root, "diff", "--no-color", "--no-ext-diff", "HEAD")


def _listed_files(root: Path, *options: str) -> list[str]:
    return [name for name in _git(root, "ls-files", "-z", *options).split("\0") if name]


def _as_new(root: Path, names: Iterable[str]) -> str:
    flags = ("--no-color", "--no-ext-diff", "--no-index")
    return "".join(_git(root, "diff", *flags, "--", "/dev/null", name) for name in names)


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
