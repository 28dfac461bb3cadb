"""Hydra's private interface, and the parts of `hydra.core` that it offers only to plugins."""

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_loader import ConfigLoader as ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as Override
from hydra.core.override_parser.types import Quote, QuotedString, Transformer
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from normscope.errors import UserError

_PARSED_FILES: dict[tuple[str, str, bytes], bytes] = {}


class _ParsingOnce(ConfigRepository):
    """Left alone, Hydra parses every file again for each config, which is half of its time."""

    read_text: Callable[[Path], str]

    def _find_object_source(self, config_path: str, object_type: ObjectType | None) -> Any:
        """The user's file goes before ours of the same name. Hydra would take ours."""
        if object_type == ObjectType.CONFIG and "/" in config_path:
            for source in self.sources:
                if source.provider.startswith("hydra.searchpath") and source.is_config(config_path):
                    return source
        return super()._find_object_source(config_path, object_type)

    def load_config(self, config_path: str) -> Any:
        source = self._find_object_source(config_path, ObjectType.CONFIG)
        if source is None or source.scheme() == "structured":
            return super().load_config(config_path)
        content = b""  # A package's files do not change.
        if source.scheme() == "file":
            path = Path(source.path, source._normalize_file_name(config_path))
            content = path.read_bytes()
        key = (source.full_path(), config_path, content)
        if key not in _PARSED_FILES:
            is_file = source.scheme() == "file"
            parsed = (
                self._parse(source, path, config_path)
                if is_file
                else super().load_config(config_path)
            )
            _PARSED_FILES[key] = pickle.dumps(parsed)
        return pickle.loads(_PARSED_FILES[key])  # A copy, since Hydra changes what it gets.

    def _parse(self, source: Any, path: Path, config_path: str) -> ConfigResult:
        """As Hydra does, but from the text that `read_text` gives."""
        text = self.read_text(path)
        try:
            header, config = source._get_header_dict(text), OmegaConf.load(io.StringIO(text))
        except (yaml.YAMLError, ValueError, OSError) as error:
            reason = " ".join(str(error).replace('in "<file>", ', "at ").split())
            raise UserError(f"{path} should be YAML with keys and values: {reason}") from None
        result = ConfigResult(source.provider, source.full_path(), config, header)
        defaults = self._extract_defaults_list(config_path, config)
        result.defaults_list = self._create_defaults_list(config_path, defaults)
        return result


def config_loader(folder: Path, read_text: Callable[[Path], str] = Path.read_text) -> ConfigLoader:
    with hydra.initialize_config_dir(str(folder), job_name="train", version_base="1.3"):
        loader: Any = GlobalHydra.instance().config_loader()
    loader.repository = _ParsingOnce(loader.get_search_path())
    loader.repository.read_text = read_text
    return loader


def chosen_options(loader: ConfigLoader, name: str, overrides: list[str]) -> dict[str, str | None]:
    """The option of each group, without composing their content."""
    return dict(loader.compute_defaults_list(name, overrides, RunMode.RUN).overrides.known_choices)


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
