"""Carrying the difference between two configs over to a third, as a three-way merge does."""

from collections.abc import Mapping, Sequence
from typing import Any

from normscope.config.compiled import COMPILED, FALLBACKS, fall_back, given_keys, note_given
from normscope.config.compose import GROUPS, Composer
from normscope.config.fields import flatten, mapping_at
from normscope.config.overrides import key_of, merged, parse_override
from normscope.config.replacing import OPTION_GROUPS, leaves
from normscope.config.schema import OptimizerConfig

_ABSENT = object()
_PRESETS = ("experiment", "debug")


def with_changes(tree: Any, old: Any, new: Any) -> Any:
    """`tree` with what differs from `old` to `new`. Another class replaces its whole section."""
    if old == new:
        return tree
    are_sections = all(isinstance(each, dict) for each in (tree, old, new))
    if not are_sections or old.get("_target_") != new.get("_target_"):
        return new
    kept = {key: value for key, value in tree.items() if key in new or key not in old}
    return kept | {
        key: with_changes(tree.get(key), old.get(key, _ABSENT), value)
        for key, value in new.items()
        if old.get(key, _ABSENT) != value
    }


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    before, after = flatten(old), flatten(new)
    return [key for key in before | after if before.get(key) != after.get(key)]


def as_asked(stored: dict[str, Any], asked: dict[str, Any], used: dict[str, Any]) -> dict[str, Any]:
    """Undoes what the model and the data settled, apart from what was changed afterwards."""
    values: dict[str, Any] = with_changes(asked, used, stored)
    if given_keys(mapping_at(values, "optimizer")) is not None:
        note_given(values, changed_keys(used, stored))
    return values


def with_options(
    stored: dict[str, Any], overrides: Sequence[str], first: Sequence[str], composer: Composer
) -> dict[str, Any]:
    """With what the `overrides` bring along: other options and classes, and keys that follow.

    What was typed in the `first` command stays, as far as the new options have its keys.
    """
    choices = stored["choices"]
    chosen = {
        key_of(argument): parse_override(argument).value()
        for argument in overrides
        if key_of(argument) in (*OPTION_GROUPS, *_PRESETS)
    }
    chosen = {group: option for group, option in chosen.items() if option != choices.get(group)}
    leading = [a for a in overrides if key_of(a) in chosen or _has_followers(key_of(a), composer)]
    if not leading:
        return stored
    before, after = _without_and_with(leading, stored, first, composer)
    values: dict[str, Any] = with_changes(stored, before, after)
    for group in ("model", "data", "loss", *FALLBACKS):
        is_other_class = values[group].get("_target_") != stored[group].get("_target_")
        if group in after and (group in chosen or is_other_class):
            values[group] = after[group]
            if group == "optimizer":
                loop = (_of_the_loop(each.get(group, {})) for each in (stored, before, after))
                values[group] = after[group] | with_changes(*loop)
    values["choices"] = values["choices"] | chosen
    _restore_typed(values, stored, first)
    # Only a model that has yet to settle its keys needs to know which of them were given.
    own, old, new = (given_keys(each.get("optimizer", {})) for each in (stored, before, after))
    is_unsettled = new is not None and ("model" in chosen or COMPILED in chosen.values())
    values["optimizer"].get("spec", {}).pop("given", None)
    if own is not None or is_unsettled:
        typed = [key for key in map(key_of, first) if key in flatten(values)]
        note_given(values, [*set(own or ()).difference(old or ()), *(new or ()), *typed])
    if values["model"].get("compiled") is False:
        fall_back(values["choices"])
    return values


def _has_followers(key: str, composer: Composer) -> bool:
    return key.endswith("._target_") or key == "data.task" or composer.is_followed(key)


def _without_and_with(
    leading: Sequence[str], stored: dict[str, Any], first: Sequence[str], composer: Composer
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Composes the run's options twice. If its own files are not at hand, each option is alone."""
    named = {"model", *_PRESETS, *map(key_of, [*first, *leading])}
    own = {g: o for g, o in stored["choices"].items() if o and g in named and g != "sweep"}
    if all(option in composer.options(group) for group, option in own.items()):
        base = [f"{group}={option}" for group, option in own.items()]
        if "data.task" in named and stored["data"].get("task"):
            base.append(f"data.task={stored['data']['task']}")
        return composer.unchecked(base)[0], composer.unchecked(merged(base, leading))[0]
    after = {}
    for argument in leading:
        group, option = key_of(argument), parse_override(argument).value()
        if group in GROUPS:
            composer.check_choice(group, option)
            after[group] = composer.option_alone(group, str(option))
    return {}, after


def _of_the_loop(optimizer: Mapping[str, Any]) -> dict[str, Any]:
    shared = OptimizerConfig.model_fields.keys() - {"learning_rate"}
    return {key: value for key, value in optimizer.items() if key in shared}


def _restore_typed(values: dict[str, Any], stored: dict[str, Any], first: Sequence[str]) -> None:
    typed, present = set(map(key_of, first)), dict(leaves(values))
    if "trainer.steps" in typed:
        typed.add("trainer.epochs")
    for path, value in leaves(stored):
        if ".".join(map(str, path)) in typed and path in present and path[-1] != "_target_":
            section = values
            for name in path[:-1]:
                section = section[name]
            section[path[-1]] = value
