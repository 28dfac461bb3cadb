"""Turning the texts, values and functions that `normscope.train` takes into a command line."""

import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from normscope.config.overrides import key_of, merged, written
from normscope.errors import UserError, suggest
from normscope.notebook.cells import stored_function

Overrides = str | Mapping[str, Any] | Iterable["Overrides"]

_FACTORY_KEYS = ("model.factory", "data.factory")
_IN_MAIN = re.compile(r"['\"]?__main__[.:]([\w.]+)['\"]?")


def as_arguments(overrides: Overrides) -> list[str]:
    """Of several values for one key, the last counts."""
    return merged(list(_arguments(overrides)))


def _arguments(given: Any) -> Iterator[str]:
    if isinstance(given, str):
        yield from _from_text(given)
    elif isinstance(given, Mapping):
        for key, value in given.items():
            yield from _from_value(str(key), value)
    elif isinstance(given, list | tuple | Iterator):
        for part in given:
            yield from _arguments(part)
    else:
        raise UserError(
            f"normscope.train was given a value of type {type(given).__name__}, but takes texts "
            "such as 'seed=1', lists of them, or dicts such as {'model.factory': make}."
        )


def _from_text(argument: str) -> list[str]:
    if argument.startswith("-") and argument not in ("-m", "--multirun"):
        raise UserError(
            f"normscope.train was given {argument}, but its only flag is -m. It has the keywords "
            "config_dir, trust and allow_changed_code."
        )
    key, _, value = argument.partition("=")
    if not _IN_MAIN.search(value):
        return [argument]
    found = _IN_MAIN.fullmatch(value)
    if not found or key_of(key) not in _FACTORY_KEYS:
        raise _needs_a_module(key, value)
    names = vars(sys.modules["__main__"])
    if found[1] not in names:
        functions = [name for name, value in names.items() if inspect.isfunction(value)]
        raise UserError(f"{key} is {value}, which is not defined. {suggest(found[1], functions)}")
    return _factory(key_of(key), names[found[1]])


def _from_value(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping) and value:
        for name, inner in value.items():
            yield from _from_value(f"{key}.{name}", inner)
    elif key in _FACTORY_KEYS and not isinstance(value, str | None):
        yield from _factory(key, value)
    else:
        yield from _from_text(f"{key}={written(_plain(key, value))}")


def _plain(key: str, value: Any) -> Any:
    """The value as a config holds it."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(key, part) for part in value]
    if isinstance(value, Mapping):
        return {name: _plain(key, part) for name, part in value.items()}
    if inspect.isclass(value) or inspect.isfunction(value):
        raise _needs_a_module(key, value.__qualname__)
    advice = " Save arrays with numpy.savez and a table with to_csv, and give the file's path."
    raise UserError(
        f"{key} is of type {type(value).__name__}, but should be a number, a text, a path or a "
        f"list of them.{advice if key.startswith('data') else ''}"
    )


def _factory(key: str, function: Any) -> list[str]:
    """A module's function goes by its name, and any other is stored in a module of its own."""
    if not isinstance(function, partial) and not (
        inspect.isroutine(function) or inspect.isclass(function)
    ):
        raise UserError(
            f"{key} is a {type(function).__name__}, but should be a function that makes one."
        )
    name, folder = _in_its_module(function) or stored_function(key, function)
    return [f"{key}={name}", f"{key.replace('factory', 'folder')}={written(str(folder))}"]


def _in_its_module(function: Any) -> tuple[str, Path] | None:
    """The function's dotted name, and the folder from which that can be imported."""
    module, name = inspect.getmodule(function), getattr(function, "__qualname__", "")
    file = getattr(module, "__file__", None)
    if not (module and file) or module.__name__ == "__main__":
        return None
    if vars(module).get(name) is not function:  # Such as a closure, or a wrapper of that one.
        return None
    depth = module.__name__.count(".") + (Path(file).stem == "__init__")
    return f"{module.__name__}.{name}", Path(file).absolute().parents[depth]


def _needs_a_module(key: str, name: str) -> UserError:
    return UserError(
        f"{key} is {name}, but only {' and '.join(_FACTORY_KEYS)} take a function itself, or one "
        "from a cell. Other code goes by its name in a module: begin its cell with "
        "`%%writefile mine.py`, and give the text mine.NAME."
    )
