"""What a sweep command asks for: Hydra's settings, the fixed overrides and the swept ones."""

import itertools
from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from omegaconf import OmegaConf, open_dict, read_write
from omegaconf.errors import OmegaConfBaseException

from normscope.config.compose import GROUPS, Composer
from normscope.config.overrides import key_of, merged, parse_override
from normscope.config.schema import Config
from normscope.errors import UserError
from normscope.files import local_path
from normscope.runs.sweep import SweepJob

_CHECKED_VALUES_PER_KEY = 10


def is_for_hydra(argument: str) -> bool:
    return key_of(argument).startswith(("hydra.", "hydra/"))


class Space:
    def __init__(self, arguments: Sequence[str], composer: Composer) -> None:
        prepared = composer.prepare(arguments, sweeping=True)
        self.composer = composer
        self._for_hydra = [a for a in prepared if is_for_hydra(a) or key_of(a) == "sweep"]
        for argument in self._for_hydra:
            if _is_swept(argument):
                raise UserError(f"{argument} gives several values, but a sweep takes only one.")
        typed = [argument for argument in prepared if argument not in self._for_hydra]
        # A recipe may choose the launcher, and the sweep's folder may be named after a setting.
        plain = [a for a in typed if key_of(a) in ("name", "seed", *GROUPS) and not _is_swept(a)]
        self.hydra_config = composer.for_hydra([*self._for_hydra, *plain])
        self.presets = [a for a in prepared if key_of(a) == "sweep" and a != "sweep=null"]
        params = self.hydra_config.hydra.sweeper.get("params") or {}
        listed = composer.prepare(
            [f"{key}={value}" for key, value in params.items()], sweeping=True
        )
        self.overrides = merged(listed, typed)
        self.swept_keys = [key_of(argument) for argument in self.overrides if _is_swept(argument)]
        self.is_grid = self.hydra_config.hydra.sweeper._target_.endswith(".BasicSweeper")

    def folder(self) -> Path:
        try:
            return local_path(self.hydra_config.hydra.sweep.dir, "hydra.sweep.dir")
        except OmegaConfBaseException as error:
            raise UserError(f"hydra.sweep.dir cannot be resolved: {error}") from None

    def grid(self) -> list[list[str]]:
        """Each combination, with the last key changing fastest."""
        return [list(job) for job in itertools.product(*map(self._values, self.overrides))]

    def check(self, *, with_inputs: bool = True) -> list[Config]:
        """Composes the first job, and each swept value once, so that a typo stops it all early."""
        values = [self._values(argument) for argument in self.overrides]
        first = [options[0] for options in values]
        others = [
            [*first[:position], option, *first[position + 1 :]]
            for position, options in enumerate(values)
            for option in options[1:_CHECKED_VALUES_PER_KEY]
        ]
        jobs = (first, *others)
        return [self.composer.compose(job, with_inputs=with_inputs).config for job in jobs]

    def job(self, number: int, overrides: Sequence[str]) -> SweepJob:
        name = " ".join(_shortened(a) for a in overrides if key_of(a) in self.swept_keys)
        return SweepJob(
            number=number,
            directory=self._directory(number, overrides),
            name=name or f"job {number}",
            overrides=list(overrides),
        )

    def _directory(self, number: int, overrides: Sequence[str]) -> str:
        pattern = OmegaConf.to_container(self.hydra_config.hydra.sweep)
        if isinstance(pattern, dict) and pattern["subdir"] == "${hydra.job.num}":
            return str(number)
        # Under loss=by_task only the job knows the loss's keys.
        own = [f"++{a}" if a.startswith("loss.") else a for a in overrides]
        config = self.composer.for_hydra([*self._for_hydra, *own])
        with read_write(config.hydra), open_dict(config.hydra):
            config.hydra.job.num = config.hydra.job.id = number
        try:
            return str(config.hydra.sweep.subdir)
        except OmegaConfBaseException as error:
            raise UserError(f"hydra.sweep.subdir cannot be resolved: {error}") from None

    def _values(self, argument: str) -> list[str]:
        """Of an interval, which only a search can take, its two ends."""
        parsed, key = parse_override(argument), argument.partition("=")[0]
        if not parsed.is_sweep_override():
            return [argument]
        if parsed.is_interval_sweep():
            if self.is_grid:
                raise UserError(
                    f"{argument} is an interval, but a grid needs a list of values. List them "
                    "with commas, or search the interval with sweep=optuna."
                )
            interval = parsed.value()
            return [f"{key}={getattr(interval, end)}" for end in ("start", "end")]
        if key in GROUPS and not (parsed.is_choice_sweep() or parsed.is_range_sweep()):
            options = parsed.value().filter(list(self.composer.options(key)))  # type: ignore[union-attr]
        else:
            options = list(parsed.sweep_string_iterator())
        if not options:
            raise UserError(f"{argument} gives no value to sweep over.")
        return [f"{key}={value}" for value in options]


def check_search(space: Space, configs: Sequence[Config]) -> None:
    sweeper, trainer = space.hydra_config.hydra.sweeper, configs[0].trainer
    if not sweeper._target_.endswith((".Search", ".OptunaSweeper")):
        raise UserError(f"hydra/sweeper is {sweeper._target_}, but should be basic or optuna.")
    if find_spec("optuna") is None or int(version("optuna").split(".")[0]) < 5:
        raise UserError(
            "A search needs Optuna 5, which is not installed. Run `scripts/setup optuna`, or "
            "install normscope with its `optuna` extra."
        )
    if not space.swept_keys:
        raise UserError(
            "The search has nothing to vary. Give a key an interval(...) or choice(...)."
        )
    for key in ("n_trials", "n_jobs"):
        if sweeper[key] < 1:
            raise UserError(f"hydra.sweeper.{key} is {sweeper[key]}, but should be 1 or more.")
    monitors = sorted({config.trainer.monitor for config in configs})
    if len(monitors) > 1:
        raise UserError(
            f"The trials would be scored by {' and '.join(monitors)}. Choose one for all with "
            "trainer.monitor."
        )
    if len({config.trainer.monitor_mode for config in configs}) > 1:
        raise UserError("trainer.monitor_mode differs between the trials. Choose one for all.")
    for typed in space.hydra_config.hydra.overrides.hydra:
        if key_of(typed) == "hydra.sweeper.direction" and f"={trainer.monitor_mode}" not in typed:
            raise UserError(
                f"{typed} contradicts trainer.monitor={trainer.monitor}, whose best is its "
                f"{trainer.monitor_mode}. Set trainer.monitor and trainer.monitor_mode instead."
            )


def _is_swept(argument: str) -> bool:
    return bool(parse_override(argument).is_sweep_override())


def _shortened(argument: str) -> str:
    """`optimizer.learning_rate=0.00123456` is told as `learning_rate=0.00123`."""
    key, value = key_of(argument), parse_override(argument).value()
    name = key.partition(".layers.")[2] or key.rpartition(".")[2]  # Several layers have `units`.
    return f"{name}={f'{value:.3g}' if isinstance(value, float) else value}"
