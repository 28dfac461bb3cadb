"""Hydra's sweep settings in Optuna's terms: the study, its sampler, and the distributions."""

import itertools
import logging
import shutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from sqlalchemy.exc import SQLAlchemyError

from normscope.config.overrides import parse_override
from normscope.config.schema import Config
from normscope.errors import UserError
from normscope.files import replacing
from normscope.internals.hydra import choices_of
from normscope.runs.sweep import Plan

log = logging.getLogger(__name__)

_SCORE = "normscope_score"  # Among a study's user attributes.


def open_study(settings: DictConfig, config: Config, plan: Plan) -> optuna.Study:
    """`settings` is `hydra.sweeper`, and `config` that of a trial."""
    optuna.logging.set_verbosity(logging.ERROR)
    direction: Any = "maximize" if config.trainer.monitor_mode == "max" else "minimize"
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(
            storage=_storage(settings.storage) if settings.storage else None,
            study_name=settings.study_name or plan.group,
            direction=direction,  # A study that exists keeps its own.
            load_if_exists=True,
        )
        _claim(study, direction, _score_in_words(config), is_resumed=bool(plan.jobs))
        # With its first seed, the sampler would ask for the stored trials again.
        stored = max(len(study.trials), len(plan.jobs)) if settings.storage else 0
        study.sampler = _sampler(settings.sampler, seed_offset=stored)
    return study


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


def _score_in_words(config: Config) -> str:
    """What must be the same for two trials' values to be compared."""
    monitor, task = config.trainer.monitor, config.data.get("task")
    loss = f" of loss={config.choices['loss']}" if monitor.startswith("eval/losses/") else ""
    return f"{monitor}{loss} on data={config.choices['data']}" + (f" ({task})" if task else "")


def _claim(study: optuna.Study, direction: str, score: str, *, is_resumed: bool) -> None:
    """Notes in the study what its values mean, or refuses one whose values mean something else."""
    named = f"The study {study.study_name} in hydra.sweeper.storage"
    advice = "Choose another hydra.sweeper.study_name."
    found = " and ".join(own.name.lower() for own in study.directions)
    if found != direction:
        raise UserError(
            f"{named} was made to {found}, but this search should {direction} {score}. {advice}"
        )
    stored = study.user_attrs.get(_SCORE)
    if study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
        if stored not in (None, score):
            raise UserError(
                f"{named} holds values of {stored}, but this search has {score}. {advice}"
            )
        if stored is None and not is_resumed:
            raise UserError(
                f"{named} does not say what its values are. {advice} Or, if they are of {score}, "
                f"say so in Python: study.set_user_attr({_SCORE!r}, {score!r})"
            )
    study.set_user_attr(_SCORE, score)


def _storage(url: Any) -> Any:
    try:
        return _database(url) if isinstance(url, str) else instantiate(url)
    except (ImportError, InstantiationException, SQLAlchemyError) as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise UserError(f"hydra.sweeper.storage cannot be opened: {reason}") from None


def _database(url: str) -> optuna.storages.RDBStorage:
    """An SQLite file from an older Optuna is copied, and then upgraded. We can copy no other."""
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    is_in_use = sqlalchemy.inspect(engine).has_table("studies")
    storage = optuna.storages.RDBStorage(
        url, skip_compatibility_check=True, skip_table_creation=is_in_use
    )
    version = storage.get_current_version()
    if version == storage.get_head_version():
        return storage
    found = f"hydra.sweeper.storage is {storage.engine.url}"  # That hides the password.
    if version not in storage.get_all_versions():
        raise UserError(f"{found}, from an Optuna newer than {optuna.__version__}. Install that.")
    if storage.engine.name != "sqlite":
        raise UserError(
            f"{found}, from an older Optuna, which cannot read it once it is upgraded. Back it up "
            "and run `optuna storage upgrade --storage URL`, or choose another storage."
        )
    _keep_copy(engine, version)
    log.info("hydra.sweeper.storage is upgraded for Optuna %s.", optuna.__version__)
    storage = optuna.storages.RDBStorage(url, skip_compatibility_check=True)  # Adds new tables.
    storage.upgrade()
    return storage


def _keep_copy(engine: sqlalchemy.Engine, version: str) -> None:
    """An earlier copy stays, since an upgrade that was cut short may have followed it."""
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint")  # Puts all changes into the one file.
        path = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    copy = next(c for end in endings if not (c := Path(f"{path}.{version}{end}")).exists())
    with replacing(copy) as scratch:
        shutil.copy(path, scratch)
    log.info("%s is copied to %s, which the older Optuna can still read.", path, copy)
