"""The config of a run that `normscope.watch` writes, from its arguments."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from normscope.config.fields import explain
from normscope.config.schema import WatchedConfig
from normscope.errors import UserError, suggest
from normscope.files import local_path
from normscope.runs.directory import RunDirectory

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
        "settings": json.loads(json.dumps(dict(settings), default=_plain)),
        "model": {},
        "optimizer": {},
        "collections": {"names": _COLLECTIONS, "every": every, **filters},
        "logger": {"dashboards": _DASHBOARDS[logger], "samples": 0, "wandb": wandb},
        "trainer": {"log_every": every},
    }
    try:
        return WatchedConfig.model_validate(values)
    except ValidationError as error:
        raise explain(error, "", []) from None


def checked_directory(directory: str | os.PathLike[str]) -> Path:
    """Refuses a place where no run could ever be written. A full disk may get room."""
    path = local_path(directory, "directory").absolute()
    if os.path.exists(path / "run.json"):  # noqa: PTH110 - It may not be readable.
        raise UserError(
            f"{directory} already holds a run, and a run is never overwritten. Choose another "
            "directory, or join several fits in one `with normscope.watch(...)`."
        )
    nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(
            f"directory is {directory}, but {nearest} is no folder that you can write to."
        )
    RunDirectory(path).refuse_if_taken()
    return path


def _listed(texts: Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
