"""Matching tags and variable names by the one pattern language, and renaming variables."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from normscope.errors import UserError, suggest


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a shell-style pattern matches `name` or a scope above it. `*` also crosses `/`."""
    return any(
        fnmatchcase(name, pattern) or fnmatchcase(name, pattern.rstrip("/") + "/*")
        for pattern in patterns
    )


def require_matches(
    key: str, patterns: Iterable[str], names: Iterable[str], what: str = "variable"
) -> None:
    """Refuses a pattern that matches nothing, since that is nearly always a typo."""
    known = list(names)
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in known):
            paths = [name.split("/") for name in known]
            scopes = {"/".join(path[: end + 1]) for path in paths for end in range(len(path))}
            raise UserError(
                f"{key}: {pattern!r} matches no {what}. {suggest(pattern, sorted(scopes))}"
            )


def rewritten(name: str, rules: Iterable[tuple[str, Any]]) -> str:
    """Applies each rule, a regular expression and its replacement, in turn."""
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def is_taken(key: str, takes: Iterable[str]) -> bool:
    """Whether a `spec.takes` names this entry of a batch. `input/title` counts as `input`."""
    return any({key, key.partition("/")[0]} & set(take.split("|")) for take in takes)
