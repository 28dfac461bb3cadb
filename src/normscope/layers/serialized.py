"""Reading what Keras writes of a model: the config in a .keras file, and the code that it names."""

import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

_ASSETS = "normscope_data.json"
LAMBDA = "a lambda"  # Stands for all of them. Keras stores their bytecode.

_KERAS_PACKAGES = ("keras", "keras_hub", "keras_cv", "keras_nlp")  # It imports these by itself.


class CustomPart(NamedTuple):
    module: str
    name: str


def saved_config(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("config.json"))


def custom_parts(config: Any) -> dict[str, CustomPart]:
    """The classes and functions from outside Keras, by the key that it looks them up with."""
    parts = {}
    if isinstance(config, Mapping):
        kind, module = config.get("class_name"), str(config.get("module"))
        key = config.get("config") if kind == "function" else config.get("registered_name")
        if kind == "__lambda__":
            parts[LAMBDA] = CustomPart("", LAMBDA)
        elif kind and isinstance(key, str) and module.partition(".")[0] not in _KERAS_PACKAGES:
            parts[key] = CustomPart(module, key.rpartition(">")[2] if kind == "function" else kind)
        config = list(config.values())
    if isinstance(config, list | tuple):
        for branch in config:
            parts |= custom_parts(branch)
    return parts


def brief_reason(error: BaseException) -> str:
    """Keras wraps an error in a dump of the config at each level. This is the innermost one."""
    while error.__context__ and "config" in str(error):
        error = error.__context__
    text = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())
    text = re.split(" Full object config| Example:| Arguments received by", text)[0]
    return f"{type(error).__name__}: {text[:400]}"


def add_assets(path: Path, assets: Mapping[str, Any]) -> None:
    """Keeps a run's columns and classes in a .keras file, where Keras passes over them."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(_ASSETS, json.dumps(assets))


def saved_assets(path: Path) -> dict[str, Any]:
    """Empty for a file that no run has exported."""
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(_ASSETS)) if _ASSETS in archive.namelist() else {}
