"""Finding a function of the user's by its dotted name, and calling it."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil

from normscope.errors import UserError, suggest
from normscope.files import module_place

_READ: dict[Path, tuple[float, int]] = {}  # The time and size that each module had when read.


class Factory:
    """`section` is `model` or `data`. The module is sought in `folder`, here, then on the path."""

    def __init__(self, section: str, name: str, folder: str, arguments: Mapping[str, Any]) -> None:
        self.label, self._arguments = f"{section}.factory ({name})", dict(arguments)
        module_name, _, function_name = name.replace(":", ".").rpartition(".")
        if not module_name or "/" in name or "py" in name.replace(":", ".").split(".")[1:2]:
            raise UserError(
                f"{section}.factory is {name}, but should be module.function: mine.make for `make` "
                f"in mine.py. If that file is elsewhere, name its folder in {section}.folder."
            )
        module = imported(module_name, folder, f"{section}.factory")
        function = getattr(module, function_name, None)
        if not callable(function):
            own = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
            raise UserError(
                f"{section}.factory is {name}, but {module_name} has no such function. "
                + suggest(function_name, own)
            )
        self._function: Callable[..., Any] = function
        self._signature, self._section = inspect.signature(function), section

    def takes(self, name: str) -> bool:
        return name in self._signature.parameters

    def __call__(self, **offered: Any) -> Any:
        """It gets its `arguments`, and those of `offered` that it names."""
        given = {name: value for name, value in offered.items() if self.takes(name)}
        try:
            self._signature.bind(**given | self._arguments)
        except TypeError as error:
            raise UserError(
                f"{self.label} cannot be called: {error}. It is offered {', '.join(offered)}, and "
                f"gets whatever is set as {self._section}.arguments.NAME."
            ) from None
        return self._function(**given | self._arguments)


def imported(name: str, folder: str, key: str) -> Any:
    """The module that the config's `key` names."""
    section, top = key.partition(".")[0], name.partition(".")[0]
    importlib.invalidate_caches()
    place = None if top == "normscope" else module_place(top, [folder, str(Path.cwd())])
    home = [str(place.parent)] if place else []
    if place:
        _forget_namesake(top, place / "__init__.py" if place.is_dir() else place)
    sys.path[:0] = home
    try:
        return _as_it_is_now(name) if place else importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # An import in the user's own file, whose traceback shows the line.
        raise UserError(
            f"{key} needs the module {name}, which is not in {section}.folder "
            f"({folder}), in the working directory or on PYTHONPATH."
        ) from None
    finally:  # It stays last, for what the module imports later.
        del sys.path[: len(home)]
        sys.path += [path for path in home if path not in sys.path]


def _as_it_is_now(name: str) -> Any:
    """A notebook's kernel may have imported the module before its file was edited."""
    was_imported, module = name in sys.modules, importlib.import_module(name)
    file = Path(getattr(module, "__file__", None) or "")
    if not file.is_file():
        return module
    now = file.stat().st_mtime, file.stat().st_size
    # If it was the user who imported it, that may have been at any time since the process began.
    is_edited = _READ[file] != now if file in _READ else now[0] > psutil.Process().create_time()
    if was_imported and is_edited:
        importlib.reload(module)
    _READ[file] = now
    return module


def _forget_namesake(top: str, origin: Path) -> None:
    """Two runs in one process may each have a mine.py of their own."""
    earlier = getattr(sys.modules.get(top), "__file__", None)
    is_a_library = top in sys.stdlib_module_names or "site-packages" in (earlier or "")
    if earlier and origin.is_file() and Path(earlier) != origin and not is_a_library:
        for loaded in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[loaded]
