"""Value types that read what people type, and the wording of what they refuse."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import PydanticCustomError

from normscope.errors import UserError, suggest
from normscope.files import is_url, url_refusal


class Section(BaseModel):
    """A block of the config with a closed set of keys."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, protected_namespaces=()
    )


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def as_list(value: Any) -> Any:
    """Lets one value stand for a list of one, and null for an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def mapping_at(tree: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Empty if the key is missing or holds something else, as in a file that is not yet checked."""
    value = tree.get(key)
    return value if isinstance(value, dict) else {}


def absolute(path: str) -> str:
    """Stored paths are absolute, so that a run resumes from any working directory."""
    return str(Path(path).expanduser().absolute())


def _local(path: str) -> str:
    if is_url(path):
        raise PydanticCustomError("url", "should be a path")
    return absolute(path)


Int = Annotated[int, BeforeValidator(_whole)]  # Takes 1e4.
Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[list[Text], BeforeValidator(as_list)]
PathText = Annotated[Text, Field(min_length=1), AfterValidator(_local)]


def unknown_key(key: str, known: Iterable[str]) -> UserError:
    """The error for `key`, offering the nearest of the `known` dotted keys."""
    keys = list(known)
    parent, _, leaf = key.rpartition(".")
    siblings = {other.rpartition(".")[2]: other for other in keys if other.startswith(f"{parent}.")}
    elsewhere = [other for other in keys if other.rpartition(".")[2] == leaf and other != key]
    begun = [other for name, other in siblings.items() if name.startswith(leaf)]
    initials = [
        other
        for other in (siblings.values() if parent else keys)
        if "".join(word[:1] for word in other.rpartition(".")[2].split("_")) == leaf
    ]
    likely = elsewhere or begun or initials
    if likely:
        advice = f"Did you mean {' or '.join(likely[:3])}?"
    elif parent and siblings:
        advice = suggest(leaf, siblings).replace("mean ", f"mean {parent}.")
    else:
        advice = suggest(key, keys)
    return UserError(f"{key} is not a config key. {advice}")


def explain(error: ValidationError, prefix: str, known: Iterable[str]) -> UserError:
    """Words the first of pydantic's complaints for the command line."""
    first = error.errors()[0]
    key = ".".join([*filter(None, [prefix]), *(p for p in first["loc"] if isinstance(p, str))])
    found = first["input"]
    if first["type"] == "extra_forbidden":
        while isinstance(found, Mapping) and found:
            child, found = next(iter(found.items()))
            key = f"{key}.{child}"
        return unknown_key(key, known)
    if first["type"] == "url":
        return url_refusal(key, found)
    if first["type"] == "missing":
        return UserError(f"{key} is missing from the config, and has no default.")
    if first["type"] == "literal_error":
        choices = first["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        # One number is no nearer to another for sharing a digit.
        advice = suggest(found if isinstance(found, str) else "", choices)
        return UserError(f"{key} is {found!r}, not a valid choice. {advice}")
    wanted = first["msg"].removeprefix("Input ").replace("a valid ", "of type ")
    shown = "null" if found is None else repr(found)
    return UserError(f"{key} is {shown}, but {wanted[0].lower()}{wanted[1:]}.")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the leaves by dotted key, without the options' `spec` blocks."""
    leaves = {}
    for key, value in tree.items():
        if key == "spec":
            continue
        if isinstance(value, Mapping) and value:
            leaves.update(flatten(value, f"{prefix}{key}."))
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves
