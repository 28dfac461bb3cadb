"""Reading `key=value` arguments as people type them."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.errors import HydraException

from normscope.errors import UserError
from normscope.internals.hydra import Override, in_quotes, parsed_override

_TEXT_KEYS = (
    *("name", "resume", "fork", "init.checkpoint", "hydra.run.dir", "hydra.sweep.dir"),
    *(f"logger.wandb.{key}" for key in ("name", "project", "entity", "group")),
)
_SWEEP_FUNCTION = re.compile(r"(choice|glob|range|shuffle|sort|tag)\(.*\)")
_HYDRA_NAME = re.compile(r"[A-Za-z_$][\w$-]*|0|[1-9]\d*", re.ASCII)
_ESCAPED = re.compile(r"\$x((?:[0-9a-f]{2})+)")


def key_of(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def merged(*groups: Sequence[str]) -> list[str]:
    """One override per key, in the place of the first. The last one wins."""
    return list({key_of(argument): argument for group in groups for argument in group}.values())


def is_under(key: str, sections: Sequence[str]) -> bool:
    """Whether `key` is one of `sections`, or lies in one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def with_escaped_key(argument: str) -> str:
    """Hydra's keys are plain words, so a pattern, as in model.layers.dense*.units, goes as hex."""
    key, equals, value = argument.partition("=")
    first, *names = key.split(".")
    if not re.search(r"[\s@]", key):
        names = [
            n if _HYDRA_NAME.fullmatch(n) or not n else f"$x{os.fsencode(n).hex()}" for n in names
        ]
    return ".".join([first, *names]) + equals + value


def unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: os.fsdecode(bytes.fromhex(found[1])), text)


def with_unescaped_keys(tree: Any) -> Any:
    """A pattern from the command line joins the same one from a file."""
    if not isinstance(tree, dict):
        return tree
    found: dict[Any, Any] = {}
    for key, value in tree.items():
        name = unescaped(key) if isinstance(key, str) else key
        found[name] = overlaid(found.get(name), with_unescaped_keys(value))
    return found


def overlaid(tree: Any, changes: Any) -> Any:
    """OmegaConf's merge would take a `${...}` in a stored value for an interpolation."""
    if not (isinstance(tree, dict) and isinstance(changes, dict)):
        return changes
    return tree | {key: overlaid(tree.get(key), value) for key, value in changes.items()}


def quoted(key: str, value: str) -> str:
    """The override that Hydra's grammar reads as exactly this text. `${...}` is then resolved."""
    return f"{key}={in_quotes(value)}"


def literal(key: str, value: Any) -> str:
    """The override for a stored value, in which `${...}` is text and no interpolation."""
    return f"{'.'.join(map(_key, key.split('.')))}={written(value)}"


def written(value: Any) -> str:
    """The value in Hydra's grammar."""
    if isinstance(value, str):
        # OmegaConf halves the backslashes before `${`, and takes an odd one for an escape.
        return in_quotes(re.sub(r"(\\*)\$\{", r"\1\1\\${", value))
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_key(k)}:{written(v)}" for k, v in value.items()) + "}"
    return json.dumps(value)


def _key(name: Any) -> str:
    if not re.fullmatch(r"\w+", str(name)):
        raise UserError(f"A stored config has the key {name!r}, but a key should be one word.")
    return str(name)


def prepare(
    arguments: Sequence[str], path_keys: Mapping[str, bool], *, sweeping: bool = False
) -> list[str]:
    """Quotes paths and names, and refuses what Hydra's grammar cannot read.

    That grammar rejects accents, brackets and `=`, and would read the name 007 as a number.
    `path_keys` has the options' keys that hold paths, and whether each holds a list of them.
    """
    prepared = [_quote_if_text(argument, path_keys, sweeping) for argument in arguments]
    for argument in prepared:
        if parse_override(argument).is_sweep_override() and not sweeping:
            key, _, value = argument.partition("=")
            raise UserError(
                f"{argument} gives several values. Add -m to sweep over them, or write "
                f"'{key}=[{value}]' for a list."
            )
    if all(sets(prepared, key) for key in ("trainer.steps", "trainer.epochs")):
        raise UserError("trainer.steps and trainer.epochs are both given. Choose one.")
    return prepared


def sets(arguments: Sequence[str], key: str) -> bool:
    """Whether the arguments give `key` a value other than null."""
    return any(key_of(a) == key and a.partition("=")[2] != "null" for a in arguments)


def parse_override(argument: str) -> Override:
    try:
        return parsed_override(with_escaped_key(argument))
    except HydraException:
        key, equals, value = argument.partition("=")
        if not equals:
            raise UserError(f"{argument!r} is not of the form key=value.") from None
        raise UserError(
            f"The value of {key} cannot be read: {value!r}. Text with special characters needs "
            f"quotes that reach the program, as in \"{key}='...'\" or \"{key}=['...']\"."
        ) from None


def _quoted_overrides(value: str) -> str:
    """Of `[a=1,b=[2,3]]`, of a sweep over such lists, or of one override without brackets."""

    def one_list(text: str) -> str:
        text = text[1:-1] if text[:2] in ("'[", '"[') and text[-1] == text[0] else text
        inside = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        items = [item if item[0] in "'\"" else in_quotes(item) for item in _parts(inside) if item]
        return text if text == "null" else f"[{','.join(items)}]"

    return ",".join(map(one_list, _parts(value)))


def _parts(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "[{(") - (character in ")}]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def _quote_if_text(argument: str, path_keys: Mapping[str, bool], sweeping: bool) -> str:
    key, equals, value = argument.partition("=")
    name = key_of(key)
    if name == "optimizer.base_model" and equals:
        return f"{key}={_quoted_overrides(value)}"
    # An option's key counts by its last part, since the option may be nested in another.
    # A layer's argument is no option's key.
    holds_list = None if ".layers." in name else path_keys.get(name.rpartition(".")[2])
    is_text = name in _TEXT_KEYS or holds_list is not None
    is_quoted = len(value) > 1 and value[0] in "'\"" and value[-1] == value[0]
    if not (equals and is_text) or is_quoted or value == "null":
        return argument
    if holds_list and value.startswith("["):
        if not value.endswith("]") or set(value[1:-1]) & set("'\"") or "],[" in value:
            return argument
        paths = [in_quotes(part.strip()) for part in value[1:-1].split(",") if part]
        return f"{key}=[{','.join(paths)}]"
    if sweeping and not key.startswith("hydra."):
        if _SWEEP_FUNCTION.fullmatch(value):
            return argument
        return f"{key}=" + ",".join(map(in_quotes, value.split(",")))
    return quoted(key, value)
