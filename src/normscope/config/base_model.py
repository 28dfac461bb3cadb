"""`optimizer.base_model`: the model's section at the size at which the rate was tuned."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from normscope.config.components import check_component, spec_of
from normscope.config.fields import as_list, flatten, unknown_key
from normscope.config.overrides import is_under, key_of, overlaid, parse_override
from normscope.config.schema import Component, Config
from normscope.errors import UserError


def base_model_of(config: Config, defaults: Mapping[str, Any]) -> Component:
    """`defaults` is the model's section that gives the keys' types."""
    model, known = copy.deepcopy(config.model), flatten(config.model, "model.")
    # Below a block that names no class, such as `model.arguments`, the user chooses the names.
    blocks = [key for key, value in model.items() if isinstance(value, dict) and key != "spec"]
    free = [f"model.{key}" for key in blocks if "_target_" not in model[key]]
    try:
        for argument in config.optimizer.base_model:
            override, key = parse_override(argument), key_of(argument)
            if not key.startswith("model.") or override.is_sweep_override() or override.is_delete():
                raise UserError(
                    f"{argument} should give one value to a key of the model, as "
                    "model.hidden_dim=64 does."
                )
            if key not in known and not is_under(key, free):
                raise unknown_key(key, known)
            model = _with(model, key, override.value())
        given = set(map(key_of, config.optimizer.base_model))
        model = _with_followers(model, config.model, given)
        return check_component("model", model, dict(defaults))
    except UserError as error:
        raise UserError(f"In optimizer.base_model, {error}") from None


def note_interpolated_sizes(model: Component, unresolved: Mapping[str, Any]) -> None:
    """A stored config has only values, but a size that follows another must do so in the base."""
    values = flatten(model, "model.")
    found = {
        key: text
        for key, text in flatten(unresolved, "model.").items()
        if "${" in str(text) and all(type(size) is int for size in as_list(values.get(key, "")))
    }
    if found:
        model.setdefault("spec", {})["interpolated"] = found


def _with_followers(base: Component, own: Component, given: set[str]) -> Component:
    """An interpolation counts while it still gives the run's value, which a fork may have set."""
    texts, values = spec_of(own).interpolated, flatten(own, "model.")
    texts = {k: t for k, t in texts.items() if _resolved(own, {k: t}).get(k) == values.get(k)}
    followers = {key: text for key, text in texts.items() if key not in given}
    for key, value in _resolved(base, followers).items():
        base = _with(base, key, value)
    return base


def _resolved(model: Component, texts: Mapping[str, Any]) -> dict[str, Any]:
    """Nothing, if they need more than the model's section."""
    for key, text in texts.items():
        model = _with(model, key, text)
    with suppress(OmegaConfBaseException):
        tree = OmegaConf.create({"model": model})
        values = {key: OmegaConf.select(tree, key) for key in texts}
        return {k: list(v) if OmegaConf.is_list(v) else v for k, v in values.items()}
    return {}


def _with(model: Component, key: str, value: Any) -> Component:
    for name in reversed(key.split(".")[1:]):
        value = {name: value}
    return overlaid(model, value)
