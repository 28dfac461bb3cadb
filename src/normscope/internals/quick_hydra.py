"""Lets Hydra remember its work on option files that it has seen before.

A sweep's jobs compose many configs from a few choices of options. Most of Hydra's time goes into
reading and merging the options' files, and the values on the command line come only after that.
This changes Hydra for the whole process, so it is only for a process of our own.
"""

import copy
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import omegaconf.base
from hydra._internal import config_loader_impl
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import Overrides
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

_Function = Callable[..., Any]

REMEMBERED: dict[object, bytes] = {}


def _copy_of(key: object, compute: Callable[[], Any]) -> Any:
    """Hydra changes what it is given, and unpickling is the quickest way to a copy."""
    if key not in REMEMBERED:
        REMEMBERED[key] = pickle.dumps(compute())
    return pickle.loads(REMEMBERED[key])


def _content_of(repo: Any, conf: Path) -> tuple[Any, ...]:
    """A folder other than conf/ is known by its files, since each config gets a copy of it."""
    content: list[Any] = []
    for source in repo.get_sources():
        if source.scheme() != "file" or source.path == str(conf):
            content.append(source.full_path())
        else:
            paths = sorted(Path(source.path).rglob("*.yaml"))
            content.append(tuple((p.relative_to(source.path), p.read_bytes()) for p in paths))
    return tuple(content)


def _reading_once(load: _Function) -> _Function:
    """Hydra's own readers cannot be wrapped, since its search for plugins defines them anew."""

    def read(file: Any) -> Any:
        if not isinstance(file, TextIOWrapper):
            return load(file)
        text = file.read()
        file.seek(0)
        return _copy_of(("file", text), lambda: load(file))

    return staticmethod(read)


def _parsing_once(parse_rule: _Function) -> _Function:
    def parse(parser: Any, text: str, rule_name: str) -> Any:
        return _copy_of(("override", text, rule_name), lambda: parse_rule(parser, text, rule_name))

    return parse


def _choosing_once(create_defaults_list: _Function, conf: Path) -> _Function:
    def create(repo: Any, config_name: str, overrides_list: list[Any], **options: Any) -> Any:
        def compute() -> Any:
            return create_defaults_list(repo, config_name, choices, **options)

        values = Overrides(repo, overrides_list).config_overrides
        choices = [one for one in overrides_list if not any(one is value for value in values)]
        lines = tuple(choice.input_line for choice in choices)
        key = ("defaults", _content_of(repo, conf), config_name, lines, *options.items())
        return replace(_copy_of(key, compute), config_overrides=values)

    return create


def _merging_once(compose: _Function, conf: Path) -> _Function:
    def merge(loader: Any, defaults: list[Any], repo: Any) -> Any:
        key = ("merged", _content_of(repo, conf), *((d.config_path, d.package) for d in defaults))
        return _copy_of(key, lambda: compose(loader, defaults, repo))

    return merge


def _without_copying(init: _Function) -> _Function:
    """Hydra copies the repository deeply, but only ever replaces its list of sources."""

    def start(caching: Any, delegate: Any) -> None:
        init(caching, None)
        caching.delegate = copy.copy(delegate)

    return start


def install(conf: Path) -> None:
    """The files in `conf` must not change from here on."""
    changes: tuple[tuple[object, str, _Function], ...] = (
        (OmegaConf, "load", _reading_once),
        (CachingConfigRepository, "__init__", _without_copying),
        (OverridesParser, "parse_rule", _parsing_once),
        (config_loader_impl, "create_defaults_list", partial(_choosing_once, conf=conf)),
        (ConfigLoaderImpl, "_compose_config_from_defaults_list", partial(_merging_once, conf=conf)),
        (omegaconf.base, "parse", cache),  # Of an interpolation. Its result is only read.
    )
    for owner, name, wrap in changes:
        setattr(owner, name, wrap(getattr(owner, name)))
