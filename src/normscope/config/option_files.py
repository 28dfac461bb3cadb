"""What the YAML files of conf/, and of the user's own folder, say before anything is composed."""

import glob
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from normscope.config.fields import mapping_at
from normscope.data.text import read_text

_PACKAGE = Path(__file__).resolve().parents[1]
_CHECKOUT_CONF = _PACKAGE.parents[1] / "conf"
CONF_DIR = _CHECKOUT_CONF if (_CHECKOUT_CONF / "train.yaml").is_file() else _PACKAGE / "conf"

SAFE_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def options_in(folder: Path, group: str) -> dict[str, Path]:
    """The files of a group's options, by name."""
    return {name.removesuffix(".yaml"): path for name, path in _yaml_files(folder / group).items()}


def own_option_texts(folder: Path) -> dict[str, str]:
    """The user's files by their path in `folder`. A train.yaml there does not replace ours."""
    files = _yaml_files(folder)
    files.pop("train.yaml", None)
    return {name: _with_package_first(read_text(path)) for name, path in files.items()}


def _yaml_files(folder: Path) -> dict[str, Path]:
    # Unlike Path.rglob, this follows links and passes over hidden files.
    names = sorted(glob.glob("**/*.yaml", root_dir=folder, recursive=True))  # noqa: PTH207
    return {Path(name).as_posix(): folder / name for name in names if (folder / name).is_file()}


def _with_package_first(text: str) -> str:
    """Hydra looks for `# @package` only above all other lines, so it is moved there."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if re.match(r"\s*#\s*@package\s", line):
            return "\n".join([line, *lines[:number], *lines[number + 1 :]])
        if not re.match(r"\s*($|#|%|---)", line):
            break
    return text


@cache
def built_in_sections() -> list[Mapping[str, Any]]:
    """Every mapping in the files of conf/, but for the options of Hydra's own groups."""
    paths = [path for name, path in _yaml_files(CONF_DIR).items() if not name.startswith("hydra/")]
    return sections_in(path.read_text("utf-8") for path in paths)


def sections_in(texts: Iterable[str]) -> list[Mapping[str, Any]]:
    sections: list[Mapping[str, Any]] = []
    for text in texts:
        with suppress(yaml.YAMLError, ValueError):  # If it is chosen, Hydra says what is wrong.
            sections += _sections(yaml.load(text, SAFE_YAML))
    return sections


def path_keys(sections: Iterable[Mapping[str, Any]]) -> dict[str, bool]:
    """The keys that some option's `spec.rules` calls a path or text, and whether each is a list."""
    keys: dict[str, bool] = {}
    for section in sections:
        for key, rule in mapping_at(mapping_at(section, "spec"), "rules").items():
            if isinstance(rule, dict) and rule.get("type") in ("path", "text"):
                keys[key] = keys.get(key) or isinstance(section.get(key), list)
    return keys


def _sections(tree: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        for branch in tree.values():
            yield from _sections(branch)
