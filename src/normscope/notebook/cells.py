"""Storing a function from a notebook's cell as a module, which any process can import.

The module is named after its content, so a run keeps the function that it was trained with,
however the cell is edited later.
"""

import hashlib
import io
import linecache
import marshal
import pickle
import sys
from pathlib import Path
from types import CodeType, ModuleType
from typing import IO, Any

from normscope.errors import UserError
from normscope.files import replacing, write_text
from normscope.internals.cloudpickle import CopyingPickler

FOLDER = Path("outputs", "cells")
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_MODULE = '''"""A notebook's function. The .pickle file of this name holds it and all it uses."""

from normscope.notebook.cells import restored_function

{name} = restored_function(__file__)
'''


class _PicklerWithSources(CopyingPickler):
    """Keeps the text of each function's cell, which AutoGraph and tracebacks need."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}
        self.met: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        self.met.append(value)
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        lines = linecache.getlines(value.co_filename)
        name = f"<cell {_digest(''.join(lines).encode())}>"  # Its own name differs by kernel.
        self.sources[name] = lines
        # The bytes of later marshal versions depend on reference counts.
        return marshal.loads, (marshal.dumps(_in_file(value, name), 2),)


class _PicklerOfMeaning(CopyingPickler):
    """Its bytes stay the same when a function moves, or other lines of its file change."""

    def persistent_id(self, value: Any) -> str | None:
        """cloudpickle lists the submodules that a function may use, if they are imported by now."""
        is_of_modules = type(value) is list and all(isinstance(v, ModuleType) for v in value)
        return "modules" if is_of_modules else None

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        # The order within a set differs from process to process.
        constants = [sorted(map(repr, c)) if type(c) is frozenset else c for c in value.co_consts]
        return tuple, ((value.co_code, repr(value.co_names), constants),)


def digest_of_function(function: Any) -> str:
    """Of its code and of all that it uses. Raises what pickling raises."""
    pickled = io.BytesIO()
    _PicklerOfMeaning(pickled).dump(function)
    return _digest(pickled.getvalue())


def stored_function(key: str, function: Any, module: Path | None = None) -> tuple[str, Path]:
    """Returns the function's new dotted name, and the folder of its `module`."""
    pickled = io.BytesIO()
    pickler = _PicklerWithSources(pickled)
    try:
        pickler.dump(function)
        pickler.dump(_registered_among(pickler.met))
    except Exception as error:  # Each object that the function uses pickles itself.
        raise UserError(
            f"{key} uses an object that cannot be stored ({error}). Make that object inside the "
            "function, or put the code into a module: begin its cell with `%%writefile mine.py`, "
            f"and give {key}=mine.NAME."
        ) from None
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else "make"  # A lambda or a partial has none.
    module = module or FOLDER.absolute() / f"cell_{_digest(pickled.getvalue())}.py"
    setting = {
        "python": _PYTHON,
        "folders": _own_folders(),
        "sources": pickler.sources,
    }
    try:
        with replacing(module.with_suffix(".pickle")) as scratch:
            scratch.write_bytes(pickle.dumps(setting) + pickled.getvalue())
        write_text(module, _MODULE.format(name=name))
    except OSError as error:
        raise UserError(f"{key} cannot be stored in {module.parent}: {error.strerror}.") from None
    return f"{module.stem}.{name}", module.parent


def restored_function(module: str) -> Any:
    path = Path(module).with_suffix(".pickle")
    if not path.is_file():
        raise UserError(f"{path} holds the run's function, but does not exist. Put the file back.")
    with path.open("rb") as file:
        setting = pickle.load(file)
        if setting["python"] != _PYTHON:  # Another version would misread the bytecode.
            raise UserError(
                f"{path} holds a function for Python {setting['python']}, but this is {_PYTHON}. "
                f"Use that version, or replace the text of {module} with the function's code."
            )
        sys.path += [folder for folder in setting["folders"] if folder not in sys.path]
        for name, lines in setting["sources"].items():
            linecache.cache.setdefault(name, (sum(map(len, lines)), None, lines, name))
        unpickler = pickle.Unpickler(file)
        function, registered = unpickler.load(), unpickler.load()
    for name, value in registered.items():
        _register(name, value)
    return function


def _registered_among(values: list[Any]) -> dict[str, Any]:
    """What `register_keras_serializable` did in the cell, since that will not run again."""
    known = sys.modules["keras"].saving.get_custom_objects() if "keras" in sys.modules else {}
    ids = set(map(id, values))
    return {name: value for name, value in known.items() if id(value) in ids and ">" in name}


def _register(name: str, value: Any) -> None:
    """The copy is saved under that name. Where the original exists, the name still loads that."""
    import keras

    known = keras.saving.get_custom_objects()
    original = known.get(name, value)
    keras.saving.register_keras_serializable(*name.split(">", 1))(value)
    known[name] = original


def _own_folders() -> list[str]:
    """Where the modules are that the function may use, apart from installed ones."""
    folders = (Path(folder).absolute() for folder in sys.path)
    return [
        str(f) for f in folders if not any(map(f.is_relative_to, (sys.prefix, sys.base_prefix)))
    ]


def _in_file(code: CodeType, name: str) -> CodeType:
    inner = tuple(_in_file(c, name) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=name, co_consts=inner)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
