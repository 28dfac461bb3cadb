"""Hydra's sweep settings in Optuna's terms: the study, its sampler, and the distributions."""

import itertools
import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from normscope.config.overrides import parse_override
from normscope.errors import UserError
from normscope.internals.hydra import choices_of

log = logging.getLogger(__name__)


def open_study(settings: DictConfig, direction: Any, name: str, seed_offset: int) -> optuna.Study:
    """`settings` is `hydra.sweeper`. `name` is for a study that is given none."""
    return optuna.create_study(
        storage=_storage(settings.storage) if settings.storage else None,
        sampler=_sampler(settings.sampler, seed_offset),
        study_name=settings.study_name or name,
        direction=direction,
        load_if_exists=True,
    )


def distribution_of(argument: str) -> Any:
    """Of a swept override. In a search, a `range` includes its end."""
    override = parse_override(argument)
    sweep: Any = override.value()
    try:
        if override.is_interval_sweep():
            kind = _number_kind(sweep.start, sweep.end)
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        if override.is_range_sweep() and not sweep.shuffle:
            kind = _number_kind(sweep.start, sweep.stop, sweep.step)
            return kind(sweep.start, sweep.stop, step=sweep.step)
        return CategoricalDistribution(choices_of(override))
    except ValueError as error:
        raise UserError(f"{argument} cannot be searched: {error}") from None


def grid_points(distributions: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination. As in Hydra's plugin, a `range` leaves out its last value here."""
    axes = []
    for key, own in distributions.items():
        if isinstance(own, CategoricalDistribution):
            axes.append(list(own.choices))
        elif own.step and not own.log:
            count = round((own.high - own.low) / own.step)
            axes.append([own.low + index * own.step for index in range(count)])
        else:
            raise UserError(f"{key} is an interval, but the grid sampler needs a list or a range.")
    return [dict(zip(distributions, point, strict=True)) for point in itertools.product(*axes)]


def params_in(overrides: Sequence[str], distributions: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a job's overrides give the searched keys."""
    params: dict[str, Any] = {}
    for key, _, text in (override.partition("=") for override in overrides):
        own = distributions.get(key)
        if isinstance(own, CategoricalDistribution):
            params.update((key, choice) for choice in own.choices if str(choice) == text)
        elif own is not None:
            params[key] = int(float(text)) if isinstance(own, IntDistribution) else float(text)
    return params


def _number_kind(*numbers: float) -> Any:
    is_whole = all(isinstance(number, int) for number in numbers)
    return IntDistribution if is_whole else FloatDistribution


def _sampler(settings: DictConfig, seed_offset: int) -> optuna.samplers.BaseSampler:
    """A null setting is left to Optuna. A grid's points are queued, so it draws nothing."""
    if settings["_target_"].endswith(".GridSampler"):
        return optuna.samplers.RandomSampler(seed=0)
    given = {key: value for key, value in settings.items() if value is not None}
    if "seed" in settings:
        given["seed"] = given.get("seed", 0) + seed_offset
    if "n_ehvi_candidates" in given:  # The name under hydra/sweeper/sampler=motpe.
        given["n_ei_candidates"] = given.pop("n_ehvi_candidates")
    try:
        return instantiate(given, _convert_="all")
    except InstantiationException as error:
        raise UserError(f"hydra.sweeper.sampler is refused: {error.__cause__ or error}") from None


def _storage(url: Any) -> Any:
    """A database from an older Optuna is migrated. An SQLite file is copied first."""
    if not isinstance(url, str):
        return instantiate(url)
    storage = optuna.storages.RDBStorage(url, skip_compatibility_check=True)
    if storage.get_current_version() != storage.get_head_version():
        if storage.engine.name == "sqlite":
            path = Path(str(storage.engine.url.database))
            copy = shutil.copy(path, f"{path}.{storage.get_current_version()}")
            log.info("%s is copied to %s, which the older Optuna can still read.", path, copy)
        log.info("hydra.sweeper.storage is upgraded for Optuna %s.", optuna.__version__)
        storage.upgrade()
    return storage
