"""Which code and packages made a run: normscope's own, and the user's."""

import logging
import platform
import re
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from normscope import __version__
from normscope.files import module_place, replacing

log = logging.getLogger(__name__)

_PACKAGES = ("tensorflow", "tensorflow-cpu", "keras", "numpy", "hydra-core", "tensorboard", "wandb")
_CHECKOUT = Path(__file__).resolve().parents[3]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def versions() -> dict[str, str]:
    found = {"normscope": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package.removesuffix("-cpu")] = metadata.version(package)
    return found


def commit() -> str | None:
    """None for an installed copy, which has no history."""
    return _head(_CHECKOUT) if (_CHECKOUT / ".git").exists() else None


class UsedCode:
    """The modules and option files of a run. Other files are never copied: they may hold secrets.

    `names` are the dotted names of the user's own that the config holds. Their modules are sought
    in `folders`, and then on Python's path.
    """

    def __init__(self, names: Iterable[str], folders: list[Path], options: list[Path]) -> None:
        search = [*map(str, folders), *sys.path]
        places = (module_place(re.split("[.:]", name)[0], search) for name in names)
        self._options = {path.resolve() for path in options}
        self._homes = [place.resolve().parent for place in places if place and _is_own(place)]
        own_options = [path.parent for path in sorted(self._options) if not _is_normscopes(path)]
        home = next(iter(self._homes + own_options), Path.cwd())
        self._root = Path(_git(home, "rev-parse", "--show-toplevel").strip() or home)
        self._head = _head(self._root)
        self.user_commit = None if self._root == _CHECKOUT else self._head

    def keep_options_private(self, folder: Path) -> None:
        """Their values are all over a run, so it is closed to whom one of their files is closed."""
        mode = wanted = stat.S_IMODE(folder.stat().st_mode)
        for file in (file for file in self._options if not _is_normscopes(file)):
            for read, every in ((stat.S_IRGRP, stat.S_IRWXG), (stat.S_IROTH, stat.S_IRWXO)):
                if not file.stat().st_mode & read:
                    wanted &= ~every
        if wanted != mode:
            with suppress(PermissionError):  # The folder is someone else's, who gave it its mode.
                folder.chmod(wanted)
                log.info("%s is as private as the option files that it was made from.", folder)

    def write_diffs(self, folder: Path) -> None:
        """To be called once the model and the data are built, so that their imports are known."""
        files = self._options.copy()
        for module in list(sys.modules.values()):
            name = getattr(module, "__dict__", {}).get("__file__")  # A lazy module stays unloaded.
            if isinstance(name, str) and name.endswith(".py") and _is_own(name):
                files.add(Path(name).resolve())
        ours = set(filter(_is_normscopes, files))
        # A library that was installed from a checkout of its own is none of the user's code.
        places = [self._root, *self._homes, *self._options]
        theirs = {file for file in files - ours if any(map(file.is_relative_to, places))}
        if commit():
            _write_diff(folder / "uncommitted.diff", _CHECKOUT, ours, has_commit=True)
        _write_diff(folder / "user.diff", self._root, theirs, has_commit=self._head is not None)


def _is_own(module: str | Path) -> bool:
    """Whether it belongs neither to Python nor to an installed package."""
    is_installed = "site-packages" in str(module) or "dist-packages" in str(module)
    return not is_installed and not str(module).startswith(_STANDARD_LIBRARY)


def _is_normscopes(path: Path) -> bool:
    folders = (Path(__file__).resolve().parents[1], _CHECKOUT / "src", _CHECKOUT / "conf")
    return any(map(path.is_relative_to, folders))


def _write_diff(path: Path, root: Path, files: set[Path], *, has_commit: bool) -> None:
    """One patch, with the changes since the last commit, and whole files that git doesn't track."""
    tracked = files & _listed(root, "ls-files") if has_commit and files else set()
    changed = _listed(root, "diff", "HEAD", "--name-only") if tracked else set()
    sources, patch = sorted(files - (tracked - changed)), ""
    for file in sources:
        name = str(file.relative_to(root) if file.is_relative_to(root) else file)
        against = ("HEAD", "--") if file in tracked else ("--no-index", "--", "/dev/null")
        patch += _git(root, "diff", "--no-color", "--no-ext-diff", *against, name)
    if patch:
        with replacing(path) as scratch:
            scratch.touch(0o666 if all(map(_anyone_can_read, sources)) else 0o600)
            scratch.write_text(patch, encoding="utf-8")


def _anyone_can_read(file: Path) -> bool:
    if not (file.exists() and file.stat().st_mode & stat.S_IROTH):
        return False
    return all(folder.stat().st_mode & stat.S_IXOTH for folder in file.parents)


def _head(folder: Path) -> str | None:
    return _git(folder, "rev-parse", "--verify", "HEAD").strip() or None


def _listed(root: Path, *command: str) -> set[Path]:
    return {root / name for name in _git(root, *command, "-z").split("\0") if name}


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--literal-pathspecs", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
