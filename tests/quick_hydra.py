"""Lets Hydra remember its work on option files that it has seen before.

The tests compose some thousand configs from a few dozen choices of options. Most of Hydra's time
goes into reading and merging the options' files, and the values on the command line come only after
that. A `train` command that a test starts gets Hydra as it is.
"""

import copy
import pickle
from dataclasses import replace
from functools import cache
from io import TextIOWrapper
from pathlib import Path

import omegaconf.base
from hydra._internal import config_loader_impl
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import Overrides
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from harness import ROOT

_CONF = str(ROOT / "conf")
_REMEMBERED = {}


def _copy_of(key, compute):
    """Hydra changes what it is given, and unpickling is the quickest way to a copy."""
    if key not in _REMEMBERED:
        _REMEMBERED[key] = pickle.dumps(compute())
    return pickle.loads(_REMEMBERED[key])


def _is_unchanging(source):
    return source.scheme() != "file" or source.path == _CONF


def _content_of(repo):
    """A folder other than conf/ is known by its files, since each config gets a copy of it."""
    content = []
    for source in repo.get_sources():
        if _is_unchanging(source):
            content.append(source.full_path())
        else:
            paths = sorted(Path(source.path).rglob("*.yaml"))
            content.append(tuple((p.relative_to(source.path), p.read_bytes()) for p in paths))
    return tuple(content)


def _reading_once(load):
    """Hydra's own readers cannot be wrapped, since its search for plugins defines them anew."""

    def read(file):
        if not isinstance(file, TextIOWrapper):
            return load(file)
        text = file.read()
        file.seek(0)
        return _copy_of(("file", text), lambda: load(file))

    return staticmethod(read)


def _parsing_once(parse_rule):
    def parse(parser, text, rule_name):
        return _copy_of(("override", text, rule_name), lambda: parse_rule(parser, text, rule_name))

    return parse


def _choosing_once(create_defaults_list):
    def create(repo, config_name, overrides_list, **options):
        def compute():
            return create_defaults_list(repo, config_name, choices, **options)

        values = Overrides(repo, overrides_list).config_overrides
        choices = [one for one in overrides_list if not any(one is value for value in values)]
        lines = tuple(choice.input_line for choice in choices)
        key = ("defaults", _content_of(repo), config_name, lines, *options.items())
        return replace(_copy_of(key, compute), config_overrides=values)

    return create


def _merging_once(compose):
    def merge(loader, defaults, repo):
        key = ("merged", _content_of(repo), *((d.config_path, d.package) for d in defaults))
        return _copy_of(key, lambda: compose(loader, defaults, repo))

    return merge


def _without_copying(init):
    """Hydra copies the repository deeply, but only ever replaces its list of sources."""

    def start(caching, delegate):
        init(caching, None)
        caching.delegate = copy.copy(delegate)

    return start


def install():
    for owner, name, wrap in (
        (OmegaConf, "load", _reading_once),
        (CachingConfigRepository, "__init__", _without_copying),
        (OverridesParser, "parse_rule", _parsing_once),
        (config_loader_impl, "create_defaults_list", _choosing_once),
        (ConfigLoaderImpl, "_compose_config_from_defaults_list", _merging_once),
        (omegaconf.base, "parse", cache),  # Of an interpolation. Its result is only read.
    ):
        setattr(owner, name, wrap(getattr(owner, name)))
