"""The config of a run that `normscope.watch` writes, from its arguments."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from normscope.config.fields import explain
from normscope.config.schema import WatchedConfig
from normscope.errors import UserError, suggest
from normscope.runs.directory import RunDirectory
from normscope.runs.tags import GEOMETRY
from normscope.watching.destination import Trial

log = logging.getLogger(__name__)

_DASHBOARDS = {
    "all": ["tensorboard", "wandb"],
    "tensorboard": ["tensorboard"],
    "wandb": ["wandb"],
    "local": [],
}
_COLLECTIONS = ["norms", "gradients", "weights", "updates", "losses"]


def watched_config(
    name: str,
    tags: Sequence[str],
    settings: Mapping[str, Any],
    every: int,
    logger: str,
    include: Sequence[str],
    exclude: Sequence[str],
    histograms: Sequence[str],
    collections: Sequence[str] = (),
) -> WatchedConfig:
    if logger not in _DASHBOARDS:
        raise UserError(f"logger is {logger!r}. {suggest(str(logger), _DASHBOARDS)}")
    if not isinstance(every, int) or every < 1:
        raise UserError(f"every is {every!r}, but should be a whole number of steps, 1 or more.")
    wandb = {
        "project": os.environ.get("WANDB_PROJECT", "normscope"),
        "entity": os.environ.get("WANDB_ENTITY"),
        "group": os.environ.get("WANDB_RUN_GROUP"),
        "name": os.environ.get("WANDB_NAME"),
        "mode": "auto",
        "timeout": 15.0,
    }
    unfit = set(_listed(histograms)) & {"updates", "losses", "end_points"}
    if unfit:
        raise UserError(f"histograms has {min(unfit)!r}, which has no histogram.")
    lists = {"include": include, "exclude": exclude, "histograms": histograms}
    filters = {key: _listed(texts) for key, texts in lists.items()}
    values = {
        "name": name,
        "tags": _listed(tags),
        "settings": _as_json(settings),
        "model": {},
        "optimizer": {},
        "collections": {"names": _collection_names(collections), "every": every, **filters},
        "logger": {"dashboards": _DASHBOARDS[logger], "samples": 0, "wandb": wandb},
        "trainer": {"log_every": every},
    }
    try:
        return WatchedConfig.model_validate(values)
    except ValidationError as error:
        raise explain(error, "", []) from None


def config_of_trial(config: WatchedConfig, trial: Trial, folder: Path) -> WatchedConfig:
    """In W&B, a search is a group, and its runs are named as their folders are."""
    config = config.model_copy(deep=True)
    config.settings = _as_json(trial.hyperparameters) | config.settings
    wandb = config.logger.wandb
    wandb.name = f"{folder.parent.name}/{folder.name}"
    wandb.group = wandb.group or folder.parents[1].name
    return config


def continued_config(config: WatchedConfig, run: RunDirectory) -> WatchedConfig:
    """A run keeps its name, the optimizer as it began, and the settings that are not given anew."""
    stored = WatchedConfig.model_validate(run.config())
    for key, value in config.settings.items():
        if stored.settings.get(key, value) != value:
            log.warning(
                "The run's setting %s was %r, and is now %r.", key, stored.settings[key], value
            )
    changes = {
        "name": stored.name,
        "optimizer": stored.optimizer,
        "tags": list(dict.fromkeys([*stored.tags, *config.tags])),
        "settings": stored.settings | config.settings,
    }
    return config.model_copy(update=changes)


def _collection_names(added: Sequence[str]) -> list[str]:
    names = list(_COLLECTIONS)
    for name in _listed(added):
        known = ("geometry", *GEOMETRY, *_COLLECTIONS)
        if name not in known:
            raise UserError(f"collections has {name!r}. {suggest(str(name), known)}")
        names += GEOMETRY if name == "geometry" else [name]
    return list(dict.fromkeys(names))


def _as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(dict(settings), default=_plain)))


def _listed(texts: Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
