"""What the YAML files of conf/, and of the user's own folder, say before anything is composed."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from normscope.data.text import read_text
from normscope.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
_CHECKOUT_CONF = _PACKAGE.parents[1] / "conf"
CONF_DIR = _CHECKOUT_CONF if (_CHECKOUT_CONF / "train.yaml").is_file() else _PACKAGE / "conf"

SAFE_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_files(folders: Sequence[Path]) -> tuple[bytes, ...]:
    """The content of each file, but for the options of Hydra's own groups."""
    return tuple(
        path.read_bytes()
        for folder in folders
        for path in sorted(folder.rglob("*.yaml"))
        if path.is_file() and not path.is_relative_to(folder / "hydra")
    )


@cache
def parsed(content: bytes) -> Any:
    try:
        return yaml.load(content, SAFE_YAML)
    except yaml.YAMLError:
        return None  # If the file is ever chosen, Hydra says what is wrong with it.


def option_text(path: Path) -> str:
    """Hydra looks for `# @package` only above all other lines, so it is moved there."""
    lines = read_text(path).split("\n")
    for number, line in enumerate(lines):
        if re.match(r"\s*#\s*@package\s", line):
            return "\n".join([line, *lines[:number], *lines[number + 1 :]])
        if not re.match(r"\s*($|#|%|---)", line):
            break
    return "\n".join(lines)


def overlaid(tree: Any, changes: Any) -> Any:
    if not (isinstance(tree, dict) and isinstance(changes, dict)):
        return changes
    return tree | {key: overlaid(tree.get(key), value) for key, value in changes.items()}


def with_built_in_types(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config as the schema of itself. Its file may have been edited or damaged since.

    So where a section is one of our own options, that option's defaults give the keys' types.
    """
    schema = copy.deepcopy(dict(stored))
    for group in ("data", "model", "loss", "schedule"):
        section, choice = schema.get(group), str(schema["choices"].get(group))
        own = _built_in_values(group, f"{group}/{choice}") if choice.isidentifier() else {}
        if isinstance(section, dict) and section.get("_target_") == own.get("_target_"):
            spec = section.get("spec")
            ruled = spec.get("rules") or {} if isinstance(spec, dict) else {}
            for key, default in own.items():
                is_plain = not isinstance(default, dict | None) and "${" not in str(default)
                if is_plain and key != "_target_" and key in section:
                    section[key] = default
                elif key in ruled and key not in section:
                    raise UserError(f"The run's config.yaml lacks {group}.{key}.")
    return schema


def _built_in_values(group: str, name: str) -> dict[str, Any]:
    """Without Hydra, which a program that loads a run may be using for itself."""
    path = CONF_DIR / f"{name}.yaml"
    tree = parsed(path.read_bytes()) if path.is_file() else {}
    values: dict[str, Any] = {}
    for entry in tree.get("defaults", ()):
        if isinstance(entry, str) and entry != "_self_":
            values |= _built_in_values(group, entry[1:] if entry[0] == "/" else f"{group}/{entry}")
    return values | tree.get(group, tree)


def path_keys(files: Sequence[bytes]) -> dict[str, bool]:
    """The keys that some option's `spec.rules` calls a path or text, and whether each is a list."""
    keys: dict[str, bool] = {}
    for section in (section for content in files for section in _sections(parsed(content))):
        spec = section.get("spec")
        rules = spec.get("rules") if isinstance(spec, dict) else None
        for key, rule in dict(rules or {}).items():
            if isinstance(rule, dict) and rule.get("type") in ("path", "text"):
                keys[key] = keys.get(key) or isinstance(section.get(key), list)
    return keys


def _sections(tree: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        for branch in tree.values():
            yield from _sections(branch)
