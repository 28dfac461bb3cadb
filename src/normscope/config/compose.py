"""Composing the config groups with Hydra, and wording what goes wrong."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from normscope.config.checks import MisfitError, check_inputs, parse
from normscope.config.components import spec_of
from normscope.config.fields import flatten, unknown_key
from normscope.config.overrides import key_of, parse_override, prepare, quoted, sets
from normscope.config.schema import Config, OptimizerConfig
from normscope.config.tasks import BY_TASK, implied_overrides, task_table
from normscope.errors import UserError, some_of, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
_CHECKOUT_CONF = _PACKAGE.parents[1] / "conf"
CONF_DIR = _CHECKOUT_CONF if (_CHECKOUT_CONF / "train.yaml").is_file() else _PACKAGE / "conf"

# Groups whose option files list their own valid keys. Presets only change values.
_OPTION_GROUPS = ("model", "backbone", "data", "loss", "optimizer", "schedule")
GROUPS = (*_OPTION_GROUPS, "hardware", "collections", "logger", "experiment", "debug", "sweep")
_NO_PRESET = ("experiment=null", "debug=null", "sweep=null")  # Such as in `-m debug=null,quick`.
_PLUGIN_EXTRAS = {
    "sweeper/optuna": "optuna",
    "launcher/joblib": "joblib",
    "launcher/submitit_local": "slurm",
    "launcher/submitit_slurm": "slurm",
}
_LOOP_KEYS = OptimizerConfig.model_fields.keys() - {"learning_rate"}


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
        """The files of a group's options, by name."""
        return {
            path.relative_to(folder / group).with_suffix("").as_posix(): path
            for folder in reversed(self.folders)
            for path in sorted((folder / group).rglob("*.yaml"))
        }

    def compose(self, arguments: Sequence[str], *, with_inputs: bool = True) -> Composed:
        """Composes and checks a run. Without `with_inputs`, no data needs to exist or fit."""
        overrides = [
            self._normalized(argument)
            for argument in prepare(arguments)
            if argument not in _NO_PRESET
        ]
        try:
            values, run_dir = self._values(overrides)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise self._explain(error, overrides) from None
        if sets(overrides, "trainer.steps"):
            values["trainer"]["epochs"] = None  # The command line wins over a recipe's epochs.
        defaults = self.defaults(values["choices"])
        _drop_foreign_optimizer_arguments(values["optimizer"], defaults["optimizer"], overrides)
        config = parse(values, defaults)
        if with_inputs:
            try:
                check_inputs(config)
            except MisfitError as error:
                raise UserError(f"{error}{self._fitting(config, error.group)}") from None
        return Composed(config, run_dir, not sets(overrides, "hydra.run.dir"))

    def _values(self, overrides: list[str]) -> tuple[dict[str, Any], Path]:
        """Adds to `overrides` what the task implies."""

        def composed_from(arguments: Sequence[str]) -> tuple[dict[str, Any], Path]:
            composed = self._hydra_compose(arguments)
            values, run_dir = _resolved(composed), Path(composed.hydra.run.dir).expanduser()
            self._drop_displaced_recipe_settings(values, arguments)
            return values, run_dir

        # Which keys the loss has is known only once the task has chosen it.
        first = [override for override in overrides if not key_of(override).startswith("loss.")]
        values, run_dir = composed_from(first)
        overrides += implied_overrides(values)
        return (values, run_dir) if overrides == first else composed_from(overrides)

    def defaults(
        self, choices: dict[str, str | None], overrides: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The config of these options without any preset: the schema of their keys."""
        chosen = [f"{group}={choices[group]}" for group in _OPTION_GROUPS if choices.get(group)]
        return _resolved(self._hydra_compose([*chosen, *overrides]))

    def for_hydra(self, arguments: Sequence[str]) -> tuple[DictConfig, ConfigLoader]:
        """What Hydra's launchers and sweepers want: its own config of a sweep, and its loader."""
        overrides = [self._normalized(a) for a in arguments if a not in _NO_PRESET]
        with hydra.initialize_config_dir(str(CONF_DIR), job_name="train", version_base="1.3"):
            loader = GlobalHydra.instance().config_loader()
        try:
            config = loader.load_configuration(
                "train", [*self._search_path, *overrides], RunMode.MULTIRUN, from_shell=False
            )
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise self._explain(error, overrides) from None
        HydraConfig.instance().set_config(config)
        return config, loader

    def check_choice(self, group: str, choice: Any) -> None:
        name = "null" if choice is None else str(choice)
        if name not in self.options(group):
            raise UserError(
                f"{group}={name} is not an option. {suggest(name, self.options(group))}"
            )

    def _normalized(self, argument: str) -> str:
        """Checks a group's choice. Hydra's customary `+experiment=x` also passes."""
        group = key_of(argument)
        if group not in GROUPS or argument.startswith("~"):
            return argument
        self.check_choice(group, parse_override(argument).value())
        return argument.lstrip("+")

    def _drop_displaced_recipe_settings(
        self, values: dict[str, Any], overrides: Sequence[str]
    ) -> None:
        """What a recipe set for one option says nothing about the option that replaces it."""
        choices = values["choices"]
        named = [group for group in _OPTION_GROUPS if sets(overrides, group)]
        if not (named and choices["experiment"]):
            return
        own = self._hydra_compose([f"experiment={choices['experiment']}"]).hydra.runtime.choices
        for group in (group for group in named if own[group] not in (choices[group], BY_TASK)):
            if group == "model" and "backbone" not in named and not self._has_backbone(choices):
                choices["backbone"] = None
                values["model"].pop("backbone", None)
            key = "model.backbone" if group == "backbone" else group
            typed = [override for override in overrides if key_of(override).startswith(f"{key}.")]
            plain = self.defaults(choices, typed)
            if group == "backbone":
                values["model"]["backbone"] = plain["model"]["backbone"]
                continue
            common = {"model": {"backbone"}, "optimizer": _LOOP_KEYS}.get(group, set())
            if group == "data":  # These belong to the recipe's model as much as to its data.
                common = set(spec_of(plain["data"]).kept)
                if values["data"].get("task") not in task_table(plain["data"]):
                    common -= {"task"}
            values[group] = plain[group] | {k: v for k, v in values[group].items() if k in common}

    def _has_backbone(self, choices: dict[str, str | None]) -> bool:
        return "backbone" in self.defaults({"model": choices["model"]})["model"]

    def _hydra_compose(self, overrides: Sequence[str]) -> DictConfig:
        with hydra.initialize_config_dir(str(CONF_DIR), job_name="train", version_base="1.3"):
            return hydra.compose("train", [*self._search_path, *overrides], True)

    @property
    def _search_path(self) -> list[str]:
        extra = [quoted("", f"file://{folder}")[1:] for folder in self.folders[1:]]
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
        if group == "data" and (table := task_table(config.data)):
            takes = [set(wanted.split("|")) for wanted in spec_of(config.model).takes]
            if fit := [n for n, task in table.items() if all(t & set(task.gives) for t in takes)]:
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
    HydraConfig.instance().set_config(composed)
    values = cast(dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True))
    choices = composed.hydra.runtime.choices
    return values | {"choices": {group: choices.get(group) for group in GROUPS}}
