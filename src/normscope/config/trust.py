"""Keeping a stored run or sweep from naming code that its reader never chose to run.

What the built-in options name is trusted, and so are Keras' optimizer and loss classes. So is
whatever the user has trained with on this machine, since that is their own code.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from normscope.config.compiled import KERAS_SCHEDULE, MODELS_OPTIMIZER
from normscope.config.fields import as_list
from normscope.config.option_files import built_in_sections
from normscope.errors import UserError, some_of
from normscope.files import cache_dir

FLAG_HELP = "import and run the classes that the run names, whatever they are"
CHANGED_CODE_HELP = "go on although your code no longer gives the outputs that the run stored"

_IMPORTED_KEYS = ("_target_", "task_table", "tf1")
_KERAS_CLASS = re.compile(r"keras\.(optimizers|losses)\.[A-Z][A-Za-z]*")
_PLAIN_KEY = re.compile(r"\w+")
_VARIABLE = "NORMSCOPE_TRUST"  # In the environment, so that a sweep's jobs inherit it.
_CHANGED_CODE_VARIABLE = "NORMSCOPE_ALLOW_CHANGED_CODE"


def foreign_code(config: Any) -> list[str]:
    """The names in a config that building it would import, beyond the built-in ones."""
    names = dict.fromkeys(_imported_names(config))
    outside = [name for name in names if name not in _built_in()]
    return [name for name in outside if not _KERAS_CLASS.fullmatch(name)]


def remember_as_own(names: Iterable[str]) -> None:
    """Under `trusting`, a job may come from someone else's sweep, so nothing is remembered."""
    if os.environ.get(_VARIABLE) == "1":
        return
    for name in names:
        with suppress(OSError):  # It then takes the flag.
            _marker(name).parent.mkdir(parents=True, exist_ok=True)
            _marker(name).touch()


def require_trust(names: Iterable[str], named_in: Path) -> None:
    unknown = [name for name in names if not _marker(name).exists()]
    if unknown and os.environ.get(_VARIABLE) != "1":
        raise UserError(
            f"{named_in} names {some_of(map(repr, unknown))}, which is not part of normscope or "
            "Keras and could run any code. If you trust whoever made it, pass --trust, or "
            "trust=True in Python."
        )


def trusting(is_asked_for: bool) -> AbstractContextManager[None]:
    """Inside, `require_trust` lets everything pass."""
    return _setting(_VARIABLE, is_asked_for)


def allowing_changed_code(is_asked_for: bool) -> AbstractContextManager[None]:
    """Inside, a run's weights may go into code that computes something else than it did."""
    return _setting(_CHANGED_CODE_VARIABLE, is_asked_for)


def is_changed_code_allowed() -> bool:
    return os.environ.get(_CHANGED_CODE_VARIABLE) == "1"


@contextmanager
def _setting(variable: str, is_asked_for: bool) -> Iterator[None]:
    changes = is_asked_for and os.environ.get(variable) != "1"
    if changes:
        os.environ[variable] = "1"
    try:
        yield
    finally:
        if changes:
            del os.environ[variable]


def _imported_names(tree: Any) -> Iterator[str]:
    if isinstance(tree, Mapping):
        for key, value in tree.items():
            # `transfer` hands stored keys to Hydra, which would read a path in an odd one.
            if not _PLAIN_KEY.fullmatch(str(key)) and re.search("_target_|spec|hydra", str(key)):
                yield f"{key}={value}"
            elif key in _IMPORTED_KEYS:
                yield from map(str, as_list(value))
            elif key == "custom_objects" and "_target_" in tree:
                yield from (f"{module} in {tree.get('folder')}" for module in as_list(value))
            elif key == "safe_mode" and "_target_" in tree and value is not True:
                yield f"the lambdas of a .keras file ({_checksum(tree.get('file'))})"
            elif key == _factory_keys().get(str(tree.get("_target_"))) and value is not None:
                # A name is the user's own only in the folder that they ran it from.
                is_ours = str(value).startswith("normscope.")
                yield str(value) if is_ours else f"{value} in {tree.get('folder')}"
            elif key == "spec" and isinstance(value, Mapping):
                for name in ("predictors", "vocabularies", "consultant", "recipe", "factories"):
                    yield from map(str, as_list(value.get(name)))
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _imported_names(branch)


@cache
def _built_in() -> frozenset[str]:
    """Whole names, since a dotted path can reach any module through normscope's own imports."""
    return frozenset({*_imported_names(built_in_sections()), KERAS_SCHEDULE, MODELS_OPTIMIZER})


@cache
def _factory_keys() -> dict[str, str]:
    """By `_target_`. They come from conf/, since a stored `spec` could leave its factory out."""
    options = [section for section in built_in_sections() if "factory" in section.get("spec", {})]
    return {option["_target_"]: option["spec"]["factory"] for option in options}


def _checksum(file: Any) -> str:
    """The file's code is the user's own by its content, since a run has it under another name."""
    if not Path(str(file)).is_file():
        return "missing"
    with Path(file).open("rb") as content:
        return f"SHA-256 {hashlib.file_digest(content, 'sha256').hexdigest()}"


def _marker(name: str) -> Path:
    return cache_dir() / "own_code" / hashlib.sha256(ascii(name).encode()).hexdigest()
