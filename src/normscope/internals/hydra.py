"""Hydra's private interface, and the parts of `hydra.core` that it offers only to plugins."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader as ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as Override
from hydra.core.override_parser.types import Quote, QuotedString, Transformer
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf


def config_loader(folder: Path, before: Path | None = None) -> ConfigLoader:
    """Hydra's own loader, for which a file in `before` hides the one of its name in `folder`.

    `hydra.initialize` would fail in a program that loads a run and uses Hydra for itself.
    """
    setup_globals()
    search_path = create_config_search_path(f"file://{folder}")
    if before:
        search_path.prepend("user", f"file://{before}", SearchPathQuery(provider="main"))
    return ConfigLoaderImpl(search_path)


def chosen_options(loader: ConfigLoader, name: str, overrides: list[str]) -> dict[str, str | None]:
    """The option of each group, without composing their content."""
    return dict(loader.compute_defaults_list(name, overrides, RunMode.RUN).overrides.known_choices)


def composed_files(loader: ConfigLoader, name: str, overrides: list[str]) -> list[str]:
    """By their paths in the config folder, those that other files include too."""
    defaults = loader.compute_defaults_list(name, overrides, RunMode.RUN).defaults
    return [f"{str(default.config_path).removesuffix('.yaml')}.yaml" for default in defaults]


def composed_parts(loader: ConfigLoader, name: str, overrides: list[str]) -> list[tuple[str, Any]]:
    """In the order of merging: the group that brings each file in, and the file's content."""
    assert isinstance(loader, ConfigLoaderImpl)
    defaults = loader.compute_defaults_list(name, overrides, RunMode.RUN).defaults
    parents, parts = {default.config_path: default.parent for default in defaults}, []
    repository = CachingConfigRepository(loader.repository)
    for default in (d for d in defaults if not str(d.config_path).startswith("hydra/")):
        path = default.config_path
        while parents.get(path) not in (None, name, "<root>"):
            path = parents[path]
        content = OmegaConf.to_container(loader._load_single_config(default, repository).config)
        parts.append((str(path).partition("/")[0], content))
    return parts


def make_current(config: DictConfig) -> None:
    """Lets `${hydra:...}` be resolved from this config."""
    HydraConfig.instance().set_config(config)


def parsed_override(argument: str) -> Override:
    return OverridesParser.create().parse_overrides([argument])[0]


def choices_of(override: Override) -> list[Any]:
    """A swept override's values: numbers as they are, and anything else as it would be typed."""
    return list(override.sweep_iterator(transformer=Transformer.encode))


def in_quotes(text: str) -> str:
    """As Hydra's grammar reads exactly this text."""
    return QuotedString(text, Quote.single).with_quotes()


def sweep_context(loader: ConfigLoader, config: DictConfig) -> HydraContext:
    return HydraContext(loader, Callbacks(config))


def new_launcher(
    context: HydraContext, task: Callable[[DictConfig], None], config: DictConfig
) -> Any:
    return Plugins.instance().instantiate_launcher(
        hydra_context=context, task_function=task, config=config
    )
