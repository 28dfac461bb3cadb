"""Composing the config groups with Hydra, and wording what goes wrong."""

import copy
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from normscope.config.checks import MisfitError, check_inputs, parse
from normscope.config.components import spec_of, with_absolute_paths
from normscope.config.fields import flatten, unknown_key
from normscope.config.option_files import CONF_DIR, option_text, path_keys, read_files
from normscope.config.overrides import (
    is_under,
    key_of,
    parse_override,
    prepare,
    sets,
    with_free_keys,
)
from normscope.config.schema import Config, OptimizerConfig
from normscope.config.tasks import BY_TASK, implied_overrides, task_table
from normscope.errors import UserError, some_of, suggest
from normscope.internals.hydra import (
    ConfigLoader,
    chosen_options,
    config_loader,
    in_quotes,
    make_current,
)

# Groups whose option files list their own valid keys. Presets only change values.
_PARTS_OF_THE_MODEL = ("backbone", "head", "text_encoder")
_OPTION_GROUPS = ("model", *_PARTS_OF_THE_MODEL, "data", "loss", "optimizer", "schedule")
GROUPS = (*_OPTION_GROUPS, "hardware", "collections", "logger", "experiment", "debug", "sweep")
# Such as in `-m debug=null,quick`.
_NO_PRESET = ("head=null", "text_encoder=null", "experiment=null", "debug=null", "sweep=null")
_PLUGIN_EXTRAS = {
    "launcher/joblib": "joblib",
    "launcher/submitit_local": "slurm",
    "launcher/submitit_slurm": "slurm",
}
_LOOP_KEYS = OptimizerConfig.model_fields.keys() - {"learning_rate"}
# By the content of all files and the choices. A sweep or a study asks for the same many times.
_DEFAULTS: dict[tuple[Any, tuple[str, ...]], dict[str, Any]] = {}


@dataclass(frozen=True)
class Composed:
    config: Config
    run_dir: Path
    run_dir_is_default: bool


class Composer:
    """Composes configs from conf/ and, optionally, the user's own folder of groups."""

    def __init__(self, config_dir: str | Path | None = None) -> None:
        self.folders = [CONF_DIR]
        if config_dir is not None:
            self.folders.append(Path(config_dir).expanduser().absolute())
            if not self.folders[-1].is_dir():
                raise UserError(f"--config-dir is {config_dir}, which is not a folder.")

    def options(self, group: str) -> dict[str, Path]:
        """The files of a group's options, by name. The user's go before ours."""
        found: dict[str, Path] = {}
        for folder in self.folders:
            for path in sorted((folder / group).rglob("*.yaml")):
                found[path.relative_to(folder / group).with_suffix("").as_posix()] = path
        return found

    def compose(self, arguments: Sequence[str], *, with_inputs: bool = True) -> Composed:
        """Composes and checks a run. Without `with_inputs`, no data needs to exist or fit."""
        overrides = [
            self._normalized(argument)
            for argument in self.prepare(arguments)
            if argument not in _NO_PRESET
        ]
        try:
            values, run_dir = self._values(overrides)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise self._explain(error, overrides) from None
        if sets(overrides, "trainer.steps"):
            values["trainer"]["epochs"] = None  # The command line wins over a recipe's epochs.
        self._require_global_package(values)
        defaults = self.defaults(values["choices"])
        _drop_foreign_optimizer_arguments(values["optimizer"], defaults["optimizer"], overrides)
        values["data"] = with_absolute_paths(values["data"])
        config = parse(values, defaults)
        if with_inputs:
            try:
                check_inputs(config)
            except MisfitError as error:
                raise UserError(f"{error}{self._fitting(config, error.group)}") from None
        return Composed(config, run_dir, not sets(overrides, "hydra.run.dir"))

    def prepare(self, arguments: Sequence[str], *, sweeping: bool = False) -> list[str]:
        """Quotes what the options declare to be paths, and refuses what cannot be read."""
        return prepare(arguments, path_keys(self._files), sweeping=sweeping)

    def defaults(
        self, choices: dict[str, str | None], overrides: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The config of these options without any preset: the schema of their keys."""
        key = self._defaults_key(choices, overrides)
        if key not in _DEFAULTS:
            _DEFAULTS[key] = _resolved(self._hydra_compose(key[-1]))
        return copy.deepcopy(_DEFAULTS[key])

    def for_hydra(self, arguments: Sequence[str]) -> tuple[DictConfig, ConfigLoader]:
        """What Hydra's launchers want: its own config of a sweep, and its loader."""
        overrides = [self._normalized(a) for a in arguments if a not in _NO_PRESET]
        try:
            config = self._hydra_compose(overrides, RunMode.MULTIRUN)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise self._explain(error, overrides) from None
        make_current(config)
        return config, self._loader

    def check_choice(self, group: str, choice: Any) -> None:
        name = "null" if choice is None else str(choice)
        if name not in self.options(group):
            for path in (folder / group / f"{name}.yml" for folder in self.folders[1:]):
                if path.is_file():
                    raise UserError(f"{path} should end in .yaml, to be found as {group}={name}.")
            raise UserError(
                f"{group}={name} is not an option. {suggest(name, self.options(group))}"
            )

    def _require_global_package(self, values: dict[str, Any]) -> None:
        """Without that line, a preset's keys land under the name of its group."""
        for group in ("experiment", "debug"):
            if values.get(group) and values["choices"][group]:
                path = self.options(group)[values["choices"][group]]
                raise UserError(f"{path} should begin with the line `# @package _global_`.")

    def _normalized(self, argument: str) -> str:
        """Checks a group's choice. Hydra's customary `+experiment=x` also passes."""
        group = key_of(argument)
        if group not in GROUPS or argument.startswith("~"):
            return with_free_keys(argument)
        self.check_choice(group, parse_override(argument).value())
        return argument.lstrip("+")

    def _values(self, overrides: list[str]) -> tuple[dict[str, Any], Path]:
        """Composes once, or twice if a task chooses the loss. Its choice joins `overrides`."""
        # Which keys the loss has is known only once the task has chosen it.
        first = [override for override in overrides if not key_of(override).startswith("loss.")]
        values, run_dir = self._composed_values(first)
        overrides += implied_overrides(values)
        return (values, run_dir) if overrides == first else self._composed_values(overrides)

    def _composed_values(self, overrides: Sequence[str]) -> tuple[dict[str, Any], Path]:
        composed = self._hydra_compose(overrides)
        values, run_dir = _resolved(composed), Path(composed.hydra.run.dir).expanduser()
        if all(key_of(override) in _OPTION_GROUPS for override in overrides):
            # With nothing but choices of options, this is their schema as well.
            _DEFAULTS[self._defaults_key(values["choices"])] = copy.deepcopy(values)
        self._drop_displaced_recipe_settings(values, overrides)
        return values, run_dir

    def _drop_displaced_recipe_settings(
        self, values: dict[str, Any], overrides: Sequence[str]
    ) -> None:
        """What a recipe set for one option says nothing about the option that replaces it."""
        choices = values["choices"]
        named = [group for group in _OPTION_GROUPS if sets(overrides, group)]
        if "head" in named and "loss" not in named:  # A head brings its own.
            named.append("loss")
        if not (named and choices["experiment"]):
            return
        recipe = [*self._search_path, f"experiment={choices['experiment']}"]
        own = chosen_options(self._loader, "train", recipe)
        displaced = [group for group in named if own[group] not in (choices[group], BY_TASK)]
        if not displaced:
            return
        if "model" in displaced and "backbone" not in named:
            model_alone = [*self._search_path, f"model={choices['model']}"]
            if not chosen_options(self._loader, "train", model_alone)["backbone"]:
                choices["backbone"] = None
                values["model"].pop("backbone", None)
        sections = [f"model.{g}" if g in _PARTS_OF_THE_MODEL else g for g in displaced]
        typed = [a for a in overrides if key_of(a) not in GROUPS and is_under(key_of(a), sections)]
        plain = self.defaults(choices, typed)
        for group in displaced:
            if group in _PARTS_OF_THE_MODEL:
                values["model"][group] = plain["model"][group]
                continue
            common = {"model": {"backbone"}, "optimizer": _LOOP_KEYS}.get(group, set())
            if group == "data":  # These belong to the recipe's model as much as to its data.
                common = set(spec_of(plain["data"]).kept)
                if values["data"].get("task") not in task_table(plain["data"]):
                    common -= {"task"}
            values[group] = plain[group] | {k: v for k, v in values[group].items() if k in common}

    def _defaults_key(
        self, choices: dict[str, str | None], overrides: Sequence[str] = ()
    ) -> tuple[Any, tuple[str, ...]]:
        chosen = [f"{group}={choices[group]}" for group in _OPTION_GROUPS if choices.get(group)]
        return (*self.folders, *self._files), (*chosen, *overrides)

    def _hydra_compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        arguments = [*self._search_path, *overrides]
        return self._loader.load_configuration("train", arguments, mode, from_shell=False)

    @cached_property
    def _loader(self) -> ConfigLoader:
        return config_loader(CONF_DIR, option_text)

    @cached_property
    def _files(self) -> tuple[bytes, ...]:
        return read_files(self.folders)

    @property
    def _search_path(self) -> list[str]:
        extra = [in_quotes(f"file://{folder}") for folder in self.folders[1:]]
        return [f"hydra.searchpath=[{','.join(extra)}]"] if extra else []

    def _explain(self, error: Exception, overrides: Sequence[str]) -> UserError:
        for option, extra in _PLUGIN_EXTRAS.items():
            if f"Could not find 'hydra/{option}'" in str(error):
                return UserError(
                    f"hydra/{option} is not installed. Run `scripts/setup {extra}`, or install "
                    f"normscope with its `{extra}` extra."
                )
        found = re.search(r"Could not (?:override|delete from config\.) '([^']+)'", str(error))
        if found and not found[1].startswith(("hydra.launcher", "hydra.sweeper", "hydra/")):
            with suppress(HydraException, OmegaConfBaseException):
                chosen = self._hydra_compose([a for a in overrides if key_of(a) in GROUPS])
                known = [*flatten(_resolved(chosen)), *GROUPS, "hydra.run.dir", "hydra.sweep.dir"]
                return unknown_key(found[1], [k for k in known if not k.startswith("choices.")])
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
        reason = str(cause).split("\n\n")[0].split("\n    full_key")[0]
        key = getattr(cause, "full_key", None)
        return UserError(f"The config cannot be composed{f' at {key}' if key else ''}: {reason}")

    def _fitting(self, config: Config, group: str) -> str:
        """Names the option that the model brings by itself, if that is not the one that failed."""
        own = self.defaults({"model": config.choices["model"]})["choices"][group]
        if group == "data":
            takes = [set(wanted.split("|")) for wanted in spec_of(config.model).takes]
            tasks = task_table(config.data).items()
            fit = [name for name, task in tasks if all(t & set(task.gives) for t in takes)]
            if fit:
                return f" These fit the model as data.task: {some_of(fit, 20)}."
        return "" if own == config.choices[group] else f" The model's own choice is {group}={own}."


def _drop_foreign_optimizer_arguments(
    optimizer: dict[str, Any], defaults: dict[str, Any], overrides: Sequence[str]
) -> None:
    """With another `_target_`, the option's untouched arguments were meant for its own class."""
    if optimizer["_target_"] != defaults["_target_"]:
        for key in defaults.keys() - OptimizerConfig.model_fields.keys():
            if optimizer.get(key) == defaults[key] and not sets(overrides, f"optimizer.{key}"):
                del optimizer[key]


def _resolved(composed: DictConfig) -> dict[str, Any]:
    job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    make_current(composed)
    values = cast(dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True))
    choices = composed.hydra.runtime.choices
    return values | {"choices": {group: choices.get(group) for group in GROUPS}}
