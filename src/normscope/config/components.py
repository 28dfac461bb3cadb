"""Options that name a class by `_target_`: checking them without an import, and building them.

An option's file is its schema. The keys it lists are the valid ones, each takes the type of its
default, and an optional `spec` block says what the option takes and gives, and sets ranges.
"""

import inspect
import os
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from hydra.utils import get_object
from pydantic import BeforeValidator, Field, ValidationError, create_model

from normscope.config.fields import (
    Int,
    PathText,
    Section,
    Text,
    Texts,
    absolute,
    as_list,
    explain,
    flatten,
    mapping_at,
    unknown_key,
)
from normscope.config.schema import Component
from normscope.errors import UserError, suggest

_TYPES = {"bool": bool, "int": Int, "float": float, "str": Text, "text": Text, "path": PathText}
PATH_KEY = re.compile(r"(^|_)(root|path|dir|folder|file)$")


class Rule(Section):
    """Limits on one key, or on each entry of a list."""

    # A `text` or a `path` is taken from the command line as it is typed.
    type: Literal["bool", "int", "float", "str", "text", "path"] | None = None
    nullable: bool = False
    or_file: bool = False  # A path may stand in place of the values.
    hub_model: bool = False  # Data: it may name a model on Hugging Face, whose commit is stored.
    required: str | None = None  # Describes a value that has no default.
    ge: int | float | None = None
    gt: int | float | None = None
    le: int | float | None = None
    lt: int | float | None = None
    choices: list[Any] | None = None
    pattern: str | None = None
    multiple_of: str | None = None  # Another key.
    same_length_as: str | None = None  # Another key.
    increasing: bool = False
    not_empty: bool = False


class Spec(Section):
    takes: Texts = Field(default_factory=list)  # "a|b" is satisfied by either.
    gives: Texts = Field(default_factory=list)
    generate_takes: Texts = Field(default_factory=list)  # Model: if less than `takes` is enough.
    sizes: Texts = Field(default_factory=list)  # Arguments that come from `DataSource.sizes`.
    optional_sizes: Texts = Field(default_factory=list)  # Those that only some data gives.
    kept: Texts = Field(default_factory=list)  # Keys that carry over when a run meets other data.
    tf1: str | None = None  # The module with the TensorFlow 1 name map.
    task_table: str | None = None  # Data: the table that `task` chooses from; see `tasks.py`.
    vocabularies: str | None = None  # Data: the module that names its classes for a warm start.
    default_tasks: Texts = Field(default_factory=list)  # Model: the first that the data has.
    resumable: Texts = Field(default_factory=list)  # Keys that a resume may change.
    evaluable: Texts = Field(default_factory=list)  # Model: keys that an evaluation may change.
    breakdowns: Texts = Field(default_factory=list)  # Data: those of a metric that are printed.
    factory: str | None = None  # The key that names a function, which is imported from `folder`.
    model_file: str | None = None  # The key of a saved model, which stands in for the factory.
    consultant: str | None = None  # Model: see `interface.Consultant`.
    recipe: str | None = None  # Model: the function that fits settings to the data.
    factories: Texts = Field(default_factory=list)  # Model: those that its recipe may choose.
    fitted: Texts = Field(default_factory=list)  # Model: the keys that its recipe has set.
    named_inputs: str | None = None  # Data: the key that is given the consultant's `named_inputs`.
    of_the_loop: Texts = Field(default_factory=list)  # Data: keys that its class does not get.
    source_runs: str | None = None  # Data: the key that lists the runs whose encoders it reads.
    predictors: Texts = Field(default_factory=list)  # Model: the first class that fits the data.
    dropout_key: str | None = "dropout"  # Model: where this is 0, every Dropout layer is off.
    hashed_settings: str | None = None  # Model: JSON to hash in place of its backbone's settings.
    # Model: by group, the keys that its file sets only for its own option of that group.
    tuned_for: dict[str, list[str]] = Field(default_factory=dict)
    # Model: by key, the `${...}` that gave a size. See `config.base_model`.
    interpolated: dict[str, Any] = Field(default_factory=dict)
    given: list[str] | None = None  # Optimizer: see `config.compiled`.
    rules: dict[str, Rule] = Field(default_factory=dict)


def spec_of(component: Mapping[str, Any], key: str = "") -> Spec:
    try:
        return Spec.model_validate(component.get("spec") or {})
    except ValidationError as error:
        known = [f"{key}.spec.{name}" for name in Spec.model_fields]
        raise explain(error, f"{key}.spec", known) from None


def check_component(key: str, values: Component, defaults: Component) -> Component:
    """Returns `values` typed, or refuses them. `defaults` is the option as its file has it."""
    if not isinstance(values, dict) or not isinstance(values.get("_target_"), str):
        raise UserError(f"{key} needs a _target_ that names its class, but is {values!r}.")
    rules = spec_of(values, key).rules
    known = [name for name in flatten(defaults, f"{key}.") if not name.endswith("_target_")]
    checked = dict(values)
    fields: dict[str, Any] = {}
    for name, value in _arguments(values).items():
        if name not in defaults:
            # Another class may take other arguments, which `build` checks.
            if values["_target_"] == defaults.get("_target_"):
                raise unknown_key(f"{key}.{name}", known)
        elif isinstance(value, str) and rules.get(name, Rule()).or_file:
            fields[name] = (PathText, ...)
        elif is_component(defaults[name]):
            checked[name] = check_component(f"{key}.{name}", value, defaults[name])
        else:
            fields[name] = (_annotation(defaults[name], rules.get(name, Rule())), ...)
    try:
        option = create_model("Option", __base__=Section, **fields)
        checked.update(option.model_validate({name: values[name] for name in fields}))
    except ValidationError as error:
        raise explain(error, key, known) from None
    for name, rule in rules.items():
        if checked.get(name) is not None:
            _check_relations(key, name, rule, checked)
            if rule.type == "path" and checked[name] in [absolute(c) for c in rule.choices or []]:
                checked[name] = Path(checked[name]).name  # A keyword that stands for a path.
    return checked


def check_files(key: str, component: Component) -> None:
    """Refuses required values that are missing, and paths that do not exist."""
    for name, rule in spec_of(component, key).rules.items():
        value = component.get(name)
        if value is None and rule.required:
            raise UserError(f"{key}.{name} is not set. It must be {rule.required}.")
        is_path = rule.type == "path" or (rule.or_file and isinstance(value, str))
        if not is_path or value in (rule.choices or []):
            continue
        wanted = f" It must be {rule.required}." if rule.required else ""
        if rule.choices:
            wanted = f" It must be a file, or one of: {', '.join(rule.choices)}."
        for path in as_list(value):
            # A TensorFlow 1 checkpoint is named by the prefix of its files.
            if not (Path(path).exists() or Path(f"{path}.index").exists()):
                raise UserError(f"{key}.{name} is {path}, which does not exist.{wanted}")
    for name, value in component.items():
        if is_component(value):
            check_files(f"{key}.{name}", value)


def with_absolute_paths(component: Component) -> Component:
    """For keys such as `root` or `csv_path` that name something, though no rule says `path`."""
    ruled = mapping_at(mapping_at(component, "spec"), "rules")
    return component | {
        name: absolute(value)
        for name, value in component.items()
        if PATH_KEY.search(name) and name not in ruled
        if isinstance(value, str) and os.path.exists(value)  # noqa: PTH110 - It may be too long.
    }


def build(key: str, component: Mapping[str, Any], **extra: Any) -> Any:
    """Calls the component's `_target_` with its arguments, building nested components first."""
    target = locate(f"{key}._target_", component["_target_"])
    withheld = spec_of(component).of_the_loop
    arguments = {
        name: build(f"{key}.{name}", value) if is_component(value) else value
        for name, value in _arguments(component).items()
        if name not in withheld
    }
    accepted = _parameter_names(target)
    for name in arguments:
        if accepted is not None and name not in accepted:
            raise UserError(
                f"{key}.{name} is not an argument of {component['_target_']}. "
                + suggest(name, sorted(accepted))
            )
    return target(**arguments, **extra)


def model_file(model: Mapping[str, Any]) -> str | None:
    """The path of the saved model that this one is loaded from."""
    return model.get(spec_of(model, "model").model_file or "")


def loading_workers(data: Mapping[str, Any]) -> int:
    """A user's own option may have a `workers` that means something else."""
    return data["workers"] if "workers" in spec_of(data).of_the_loop else 1


def locate(key: str, dotted_path: str) -> Any:
    try:
        return get_object(dotted_path)
    except (ImportError, ValueError) as error:
        raise UserError(
            f"{key} is {dotted_path}, which cannot be imported: "
            f"{error.__cause__ or error}. Is the name right, and its folder on PYTHONPATH?"
        ) from None


def _arguments(component: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in component.items() if name not in ("_target_", "spec")}


def is_component(value: Any) -> bool:
    return isinstance(value, Mapping) and "_target_" in value


def _parameter_names(target: Any) -> set[str] | None:
    """What `target` takes, following `**kwargs` up its base classes. None means anything."""
    names: set[str] = set()
    bases: Iterable[Any] = target.__mro__[:-1] if inspect.isclass(target) else []
    for function in [vars(b)["__init__"] for b in bases if "__init__" in vars(b)] or [target]:
        parameters = inspect.signature(function).parameters.values()
        names |= {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            return names - {"self"}
    is_derived = inspect.isclass(target) and len(target.__mro__) > 2
    return names - {"self"} if is_derived and len(names) > 1 else None


def _annotation(default: Any, rule: Rule) -> Any:
    example = default[0] if isinstance(default, list) and default else default
    kind: Any = _TYPES.get(rule.type or type(example).__name__, Any)
    limits = rule.model_dump(include={"ge", "gt", "le", "lt", "pattern"}, exclude_none=True)
    if kind is Text and limits.keys() - {"pattern"}:
        kind = float  # The default is a stored value, and no number as it should be.
    if rule.choices and rule.type != "path":
        kind = Literal[tuple(rule.choices)]
    elif limits:
        kind = Annotated[kind, Field(**limits)]
    if isinstance(default, list) or rule.or_file:
        kind = Annotated[list[kind], Field(min_length=rule.not_empty), BeforeValidator(as_list)]
    return kind | None if default is None or rule.nullable else kind


def _check_relations(key: str, name: str, rule: Rule, values: Component) -> None:
    value, found = values[name], f"{key}.{name} is {values[name]}"
    other = rule.multiple_of
    if other in values and value % values[other]:
        nearest = max(1, round(value / values[other])) * values[other]
        raise UserError(
            f"{found}, but should be a multiple of {key}.{other} ({values[other]}), "
            f"such as {nearest}."
        )
    other = rule.same_length_as
    if other in values and len(value) != len(values[other]):
        raise UserError(f"{found}, but should be as long as {key}.{other} ({values[other]}).")
    if rule.increasing and any(a >= b for a, b in pairwise(value)):
        raise UserError(f"{found}, but should be increasing.")
