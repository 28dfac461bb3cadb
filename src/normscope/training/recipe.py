"""Giving a new run the settings that its model chooses for the data."""

import logging
from typing import Any

from normscope.config.compiled import given_keys
from normscope.config.components import locate, spec_of
from normscope.config.fields import flatten, mapping_at
from normscope.config.schema import Config
from normscope.interface import DataSource
from normscope.training.warm_start import source_run

log = logging.getLogger(__name__)


def follow_recipe(config: Config, data: DataSource) -> None:
    """Changes `config`, apart from the keys that the user has set, and lists what it has set."""
    spec, given = spec_of(config.model), given_keys(config.optimizer.component)
    if spec.recipe is None or given is None:
        return
    source = source_run(config.init) if config.init.checkpoint else None
    earlier = mapping_at(source.config(), "model") if source else {}
    if spec.factory and earlier.get(spec.factory) == config.model[spec.factory]:
        given = [*given, f"model.{spec.factory}"]  # A warm start's weights go with that network.
    recipe = locate("model.spec.recipe", spec.recipe)
    before = flatten(config.model_dump())
    given = [*given, *(key for key in before if key.startswith("model.arguments."))]
    settings = {k: value for k, value in recipe(before, given, data).items() if k not in given}
    if not settings:
        return
    for key, value in settings.items():
        _set(config, key, value)
    config.model["spec"]["fitted"] = list(settings)
    chosen = " ".join(
        f"{key}={'null' if value is None else value}" for key, value in settings.items()
    )
    log.info("Chosen for %s training examples: %s", f"{len(data.splits['train']):,}", chosen)


def _set(section: Any, key: str, value: Any) -> None:
    name, _, below = key.partition(".")
    fields = section if isinstance(section, dict) else vars(section)
    if below:
        _set(fields[name], below, value)
    else:
        fields[name] = value
