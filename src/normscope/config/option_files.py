"""What the YAML files of conf/, and of the user's own folder, say before anything is composed."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from normscope.compat import TEXT_KEYS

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


def path_keys(files: Sequence[bytes]) -> dict[str, bool]:
    """The keys that some option's `spec.rules` calls a path, and whether they hold a list."""
    keys = dict.fromkeys(TEXT_KEYS, False)
    for section in (section for content in files for section in _sections(parsed(content))):
        spec = section.get("spec")
        rules = spec.get("rules") if isinstance(spec, dict) else None
        for key, rule in dict(rules or {}).items():
            if isinstance(rule, dict) and rule.get("type") == "path" and key not in TEXT_KEYS:
                keys[key] = keys.get(key) or isinstance(section.get(key), list)
    return keys


def _sections(tree: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        for branch in tree.values():
            yield from _sections(branch)
