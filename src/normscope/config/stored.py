"""Applying the command line to the stored config of an earlier run."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from normscope.config.changes import with_options
from normscope.config.checks import parse, with_built_in_types
from normscope.config.compiled import COMPILED, FALLBACKS, given_keys, note_given
from normscope.config.components import PATH_KEY, spec_of
from normscope.config.compose import GROUPS, Composer
from normscope.config.fields import absolute, flatten, mapping_at, unknown_key
from normscope.config.overrides import is_under, key_of, overlaid, parse_override, sets
from normscope.config.schema import Config
from normscope.errors import UserError

# What may change on resuming: none of it alters the model, the data, its order or the state kept.
_RESUMABLE = (
    "name",
    "tags",
    "hardware",
    "collections",
    "logger",
    "optimizer.learning_rate",
    "optimizer.clip_global_norm",
    "optimizer.clip_variable_norm",
    "optimizer.clip_value",
    "trainer.steps",
    "trainer.epochs",
    "trainer.stop_at",
    "trainer.log_every",
    "trainer.eval_every",
    "trainer.checkpoint_every",
    "trainer.keep_checkpoints",
    "trainer.patience",
    "trainer.profile_steps",
)
EVALUABLE = ("data", "hardware", "trainer.batch_size", "trainer.eval_batches", "trainer.eval_ema")


def resumable_keys(stored: Mapping[str, Any]) -> list[str]:
    """The data's paths may change too. The fingerprint sees to it that the content does not."""
    data = mapping_at(stored, "data")  # If a section is damaged, `parse` says so.
    spec = spec_of(data, "data")
    paths = [key for key, rule in spec.rules.items() if rule.type == "path" or rule.or_file]
    paths += [key for key in data if PATH_KEY.search(key)]
    keys = [f"data.{key}" for key in (*paths, *spec.of_the_loop)]
    for group in ("data", "model", "loss", "optimizer"):
        keys += [f"{group}.{key}" for key in spec_of(mapping_at(stored, group), group).resumable]
    groups = mapping_at(mapping_at(stored, "optimizer"), "groups")
    rates = [f"optimizer.groups.{name}.learning_rate" for name in groups]
    return [*dict.fromkeys(keys), *_RESUMABLE, *rates]


def evaluable_keys(stored: Mapping[str, Any]) -> list[str]:
    spec = spec_of(mapping_at(stored, "model"), "model")
    return [*EVALUABLE, *(f"model.{key}" for key in spec.evaluable)]


def with_overrides(
    stored: dict[str, Any],
    arguments: Sequence[str],
    allowed: Sequence[str] | None,
    composer: Composer,
    first: Sequence[str] = (),
) -> Config:
    """Returns the stored config with the overrides, which may change only the `allowed` keys.

    With None, any key may change, as if the overrides were added to the `first` command.

    An override that repeats what the run already has passes, so the first command can be reused.
    conf/ is read only for a group that the command line changes.
    """
    overrides = composer.prepare(arguments)
    values = copy.deepcopy(stored)
    if allowed is None:
        values = with_options(values, overrides, first, composer)
        _drop_arguments_of_replaced_losses(values, overrides)
    defaults = with_built_in_types(values)
    for argument in sorted(overrides, key=lambda argument: key_of(argument) not in GROUPS):
        key, value = key_of(argument), parse_override(argument).value()
        if key in GROUPS:
            if value != values["choices"].get(key):
                _require_allowed(key, stored["choices"].get(key), value, allowed)
                composer.check_choice(key, value)
                _change_option(key, str(value), values, defaults, composer)
            continue
        known = flatten(values)
        if key not in known:
            if allowed is not None or not _may_add(argument, values, composer):
                raise unknown_key(key, [*known, *GROUPS])
            if values["choices"].get(group := key.partition(".")[0]) == COMPILED:
                defaults[group].setdefault(key.split(".")[1], None)
        _assign(values, argument, value)
    if sets(overrides, "trainer.steps"):
        values["trainer"]["epochs"] = None
    if given_keys(mapping_at(values, "optimizer")) is not None:
        note_given(values, (key for key in map(key_of, overrides) if key not in GROUPS))
    config = parse(values, defaults)
    old, new = flatten(stored), flatten(config.model_dump())
    for key in map(key_of, overrides):
        if key in old and old[key] != new.get(key):
            _require_allowed(key, old[key], new.get(key), allowed)
    return config


def _may_add(argument: str, values: Mapping[str, Any], composer: Composer) -> bool:
    """A free key, one with a `+`, or one that only the compiled optimizer or schedule knows."""
    group = key_of(argument).partition(".")[0]
    is_compiled = group in FALLBACKS and values["choices"][group] == COMPILED
    return is_compiled or composer.with_free_keys(argument).startswith(("+", "~"))


def _assign(values: dict[str, Any], argument: str, value: Any) -> None:
    *parents, leaf = key_of(argument).split(".")
    section = values
    for parent in parents:
        if not isinstance(section.get(parent), dict):
            section[parent] = {}
        section = section[parent]
    if argument.startswith("~"):
        section.pop(leaf, None)
    elif not (isinstance(value, str) and absolute(value) == section.get(leaf)):  # The same path.
        section[leaf] = overlaid(section.get(leaf), value)


def _drop_arguments_of_replaced_losses(values: dict[str, Any], overrides: Sequence[str]) -> None:
    loss = mapping_at(values, "loss")
    outputs = {f"loss.outputs.{name}": own for name, own in mapping_at(loss, "outputs").items()}
    for argument in overrides:
        place, _, leaf = key_of(argument).rpartition(".")
        own = ({"loss": loss} | outputs).get(place, {})
        is_other = leaf == "name" and own.get("name") != parse_override(argument).value()
        if is_other and "arguments" in own:
            own["arguments"] = {}


def _require_allowed(key: str, old: Any, new: Any, allowed: Sequence[str] | None) -> None:
    if allowed is not None and not is_under(key, allowed):
        raise UserError(
            f"{key} cannot change from {old} to {new} in an existing run. These can: "
            f"{', '.join(allowed)}. To start a new run from its weights, use init.checkpoint=RUN."
        )


def _change_option(
    group: str, option: str, values: dict[str, Any], defaults: dict[str, Any], composer: Composer
) -> None:
    values["choices"][group] = option
    if group == "data":
        fresh = composer.defaults({"data": option})["data"]
        # The weights were trained on inputs prepared this way.
        kept = spec_of(values["data"]).kept
        values["data"] = fresh | {key: values["data"][key] for key in kept if key in fresh}
        defaults["data"] = fresh
    else:
        values[group] = overlaid(values[group], composer.option_alone(group, option))
