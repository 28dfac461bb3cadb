"""Composing the config groups with Hydra, and wording what goes wrong."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, cast

import hydra.version
import yaml
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict, read_write
from omegaconf.errors import OmegaConfBaseException

from normscope.config.base_model import note_interpolated_sizes
from normscope.config.checks import MisfitError, check_inputs, parse
from normscope.config.compiled import COMPILED, FALLBACKS, fall_back, is_same_option, note_given
from normscope.config.components import spec_of, with_absolute_paths
from normscope.config.fields import flatten, mapping_at, unknown_key
from normscope.config.option_files import (
    CONF_DIR,
    built_in_sections,
    options_in,
    own_option_texts,
    path_keys,
    sections_in,
)
from normscope.config.overrides import (
    key_of,
    parse_override,
    prepare,
    sets,
    unescaped,
    with_escaped_key,
    with_unescaped_keys,
)
from normscope.config.replacing import (
    COMMAND_LINE,
    OPTION_GROUPS,
    PRESETS,
    Key,
    Replacements,
    Source,
    leaves,
)
from normscope.config.schema import Config, OptimizerConfig
from normscope.config.tasks import BY_TASK, implied_overrides, task_table
from normscope.errors import UserError, some_of, suggest
from normscope.files import DISK_FULL, local_path
from normscope.internals.hydra import (
    ConfigLoader,
    chosen_options,
    composed_files,
    composed_parts,
    config_loader,
    make_current,
)

GROUPS = (*OPTION_GROUPS, "hardware", "collections", "logger", "experiment", "debug", "sweep")
# Such as in `-m debug=null,quick`.
_NO_PRESET = ("head=null", "text_encoder=null", "experiment=null", "debug=null", "sweep=null")
_PLUGIN_EXTRAS = {
    "launcher/joblib": "joblib",
    "launcher/submitit_local": "slurm",
    "launcher/submitit_slurm": "slurm",
}
# By the user's files and the choices. A sweep or a study asks for the same many times.
_DEFAULTS: dict[tuple[Any, tuple[str, ...]], dict[str, Any]] = {}
_READ: dict[tuple[Any, ...], Any] = {}


@dataclass(frozen=True)
class Composed:
    config: Config
    run_dir: Path
    run_dir_is_default: bool
    overrides: list[str]  # As Hydra got them, with what the task implies.


class Composer:
    """Composes configs from conf/ and, optionally, the user's own folder of groups."""

    def __init__(self, config_dir: str | Path | None = None) -> None:
        self.config_dir = (
            None if config_dir is None else local_path(config_dir, "--config-dir").absolute()
        )
        if self.config_dir and not self.config_dir.is_dir():
            raise UserError(f"--config-dir is {config_dir}, which is not a folder.")

    def options(self, group: str) -> dict[str, Path]:
        """The files of a group's options, by name. The user's go before ours."""
        own = options_in(self.config_dir, group) if self.config_dir else {}
        return options_in(CONF_DIR, group) | own

    def compose(self, arguments: Sequence[str], *, with_inputs: bool = True) -> Composed:
        """Composes and checks a run. Without `with_inputs`, no data needs to exist or fit."""
        overrides = self._normalized(self.prepare(arguments))
        with self._explained(overrides):
            values, run_dir = self._values(overrides)
        if sets(overrides, "trainer.steps"):
            values["trainer"]["epochs"] = None  # The command line wins over a recipe's epochs.
        self._require_global_package(values)
        defaults = self.defaults(values["choices"])
        if mapping_at(values, "model").get("compiled") is False:
            fall_back(values["choices"])
        for group in (group for group in FALLBACKS if values["choices"][group] == COMPILED):
            defaults[group] = dict.fromkeys(values[group]) | defaults[group]  # Any key may be one.
        values["data"] = with_absolute_paths(values["data"])
        config = parse(values, defaults)
        if with_inputs:
            try:
                check_inputs(config)
            except MisfitError as error:
                raise UserError(f"{error}{self._fitting(config, error.group)}") from None
        return Composed(config, run_dir, not sets(overrides, "hydra.run.dir"), overrides)

    def unchecked(self, arguments: Sequence[str]) -> tuple[dict[str, Any], Path]:
        """The values and the folder of a command that need not be a whole run's."""
        overrides = self._normalized(arguments)
        with self._explained(overrides):
            return self._values(overrides)

    def is_followed(self, key: str) -> bool:
        """Whether the default of another key is this one's value."""
        return f"${{{key}}}" in str(self._sections)

    def files_used(self, overrides: list[str]) -> list[Path]:
        """The user's files and ours that the `overrides` of a composed config have read."""
        with self._temporary_loader() as loader:
            names = composed_files(loader, "train", overrides)
        own = self.config_dir or CONF_DIR
        paths = [(own if name in self._own_texts else CONF_DIR) / name for name in names]
        return [path for path in paths if path.is_file()]  # The others are Hydra's own.

    def prepare(self, arguments: Sequence[str], *, sweeping: bool = False) -> list[str]:
        """Quotes what the options declare to be paths, and refuses what cannot be read."""
        return prepare(arguments, path_keys(self._sections), sweeping=sweeping)

    def with_free_keys(self, argument: str) -> str:
        """Below a key whose default is `{}`, the user chooses the names, and needs no `+`."""
        free = {key for section in self._sections for key, value in section.items() if value == {}}
        is_free = free.intersection(key_of(argument).split(".")[1:]) and argument[0] != "~"
        return with_escaped_key(f"++{argument.lstrip('+')}" if is_free else argument)

    def defaults(self, choices: dict[str, str | None]) -> dict[str, Any]:
        """The config of these options without any preset: the schema of their keys."""
        key = self._defaults_key(choices)
        if key not in _DEFAULTS:
            composed = self._hydra_compose(key[-1])
            if self._own_texts:  # A user's model may hold a whole loss, say, that is replaced.
                with open_dict(composed):
                    self._replace_options(composed, key[-1])
            _DEFAULTS[key] = _resolved(composed)
        return copy.deepcopy(_DEFAULTS[key])

    def option_alone(self, group: str, option: str) -> dict[str, Any]:
        """Only the keys that an option sets in its group's section."""
        with self._explained([]):
            composed = self._hydra_compose([], name=f"{group}/{option}")
        return cast(dict[str, Any], OmegaConf.to_container(composed)).get(group, {})

    def for_hydra(self, arguments: Sequence[str]) -> DictConfig:
        """The config of a sweep, as Hydra's launchers want it."""
        overrides = self._normalized(arguments)
        with self._explained(overrides):
            config = self._hydra_compose(overrides, RunMode.MULTIRUN)
        make_current(config)
        return config

    def copy_own_options(self, copies: Path) -> None:
        """Hydra reads only plain UTF-8, so it is given copies of the user's files."""
        for name, text in self._own_texts.items():
            (copies / name).parent.mkdir(parents=True, exist_ok=True)
            (copies / name).write_text(text, "utf-8")

    def check_choice(self, group: str, choice: Any) -> None:
        name = "null" if choice is None else str(choice)
        if name in self.options(group):
            return
        misnamed = (self.config_dir or CONF_DIR) / group / f"{name}.yml"
        if misnamed.is_file():
            raise UserError(f"{misnamed} should end in .yaml, to be found as {group}={name}.")
        raise UserError(f"{group}={name} is not an option. {suggest(name, self.options(group))}")

    def _require_global_package(self, values: dict[str, Any]) -> None:
        """Without that line, a preset's keys land under the name of its group."""
        for group in ("experiment", "debug"):
            if values.get(group) and values["choices"][group]:
                path = self.options(group)[values["choices"][group]]
                raise UserError(f"{path} should begin with the line `# @package _global_`.")

    def _normalized(self, arguments: Sequence[str]) -> list[str]:
        """Checks each group's choice. Hydra's customary `+experiment=x` also passes."""
        overrides = []
        for argument in arguments:
            if key_of(argument) not in GROUPS or argument.startswith("~"):
                overrides.append(self.with_free_keys(argument))
            elif argument not in _NO_PRESET:
                self.check_choice(key_of(argument), parse_override(argument).value())
                overrides.append(argument.lstrip("+"))
        with self._explained(overrides):
            return [self._with_compiled_keys(argument, overrides) for argument in overrides]

    def _with_compiled_keys(self, argument: str, overrides: Sequence[str]) -> str:
        """Only the model knows the arguments of what it was compiled with, so they need no `+`."""
        group, _, key = key_of(argument).partition(".")
        is_shared = key.partition(".")[0] in ("", *OptimizerConfig.model_fields)
        if group not in FALLBACKS or is_shared or argument[0] == "~":
            return argument
        chosen = self._remembered(chosen_options, tuple(self._choices_in(overrides)))
        return f"++{argument.lstrip('+')}" if chosen.get(group) == COMPILED else argument

    def _values(self, overrides: list[str]) -> tuple[dict[str, Any], Path]:
        """Composes once, or twice if a task chooses the loss. Its choice joins `overrides`."""
        # Which keys the loss has is known only once the task has chosen it.
        first = [override for override in overrides if not key_of(override).startswith("loss.")]
        values, run_dir = self._composed_values(first)
        overrides += implied_overrides(values)
        return (values, run_dir) if overrides == first else self._composed_values(overrides)

    def _composed_values(self, overrides: Sequence[str]) -> tuple[dict[str, Any], Path]:
        composed = self._hydra_compose(overrides)
        keys = {key_of(override) for override in overrides}
        if keys <= set(OPTION_GROUPS) and not self._own_texts:
            schema = _resolved(composed)  # With nothing but our options, this is their schema too.
            _DEFAULTS[self._defaults_key(schema["choices"])] = schema
        # One of our models on its own replaces nothing.
        replaces = keys & {*OPTION_GROUPS, "experiment"} - {"model"} or self._own_texts
        replacements = None
        if replaces or any("_target_" in override for override in overrides):
            with open_dict(composed):
                replacements = self._replace_options(composed, overrides)
                replacements.replace_classes()
                replacements.follow_the_optimizer(partial(self._rate_of, composed))
        values = _resolved(composed)
        if model := mapping_at(values, "model"):
            note_interpolated_sizes(
                model, with_unescaped_keys(OmegaConf.to_container(composed.model))
            )
        open_groups = [group for group in FALLBACKS if values["choices"][group] == COMPILED]
        if open_groups or "compiled" in mapping_at(values, "model"):
            replacements = replacements or Replacements(composed, self._sources(overrides))
            defaults = ["train", *open_groups]
            note_given(values, replacements.keys_set(but_by=[*defaults, "model"]))
            # What a model's file sets in its own section is only a default.
            others = replacements.keys_set(but_by=defaults)
            note_given(values, (key for key in others if not key.startswith("model.")))
        return values, local_path(composed.hydra.run.dir, "hydra.run.dir")

    def _replace_options(self, composed: DictConfig, overrides: Sequence[str]) -> Replacements:
        """What a model or a recipe set for one option says nothing about another."""
        make_current(composed)
        choices = composed.hydra.runtime.choices
        replacements = Replacements(composed, self._sources(overrides))
        for preset in filter(choices.get, PRESETS):
            own = self._options_brought_by(preset, choices[preset])
            if own["loss"] == BY_TASK:
                own["loss"] = _loss_of_the_task(composed) or choices["loss"]
            for group in PRESETS[preset]:
                is_kept = is_same_option(group, choices[group], own[group])
                if not is_kept and choices[group] != BY_TASK:
                    replacements.replace_option(preset, group)
            model_decides = own["model"] != choices["model"] and not sets(overrides, "backbone")
            if model_decides and not self._options_brought_by("model", choices.model)["backbone"]:
                with read_write(choices):
                    choices["backbone"] = None
                composed.model.pop("backbone", None)
        return replacements

    def _choices_in(self, overrides: Sequence[str]) -> list[str]:
        groups = {*GROUPS, *(name.rpartition("/")[0] for name in self._own_texts)}
        return [a for a in overrides if key_of(a).partition("@")[0] in groups]

    def _sources(self, overrides: Sequence[str]) -> list[Source]:
        choices = self._choices_in(overrides)
        files = self._remembered(composed_parts, tuple(choices))
        sources = [
            Source(group, dict(leaves(content)))
            for group, content in files
            if content != {group: {}}
        ]
        typed: dict[Key, Any] = {}  # As one source, since their order does not matter.
        for override in map(parse_override, (a for a in overrides if a not in choices)):
            if not override.is_delete():
                typed |= leaves(override.value(), tuple(override.key_or_group.split(".")))
        return [*sources, Source(COMMAND_LINE, typed)]

    def _rate_of(self, composed: DictConfig, preset: str) -> Any:
        """The learning rate that the model or the recipe has on its own."""
        choice = f"{preset}={composed.hydra.runtime.choices[preset]}"
        return self._hydra_compose([choice]).optimizer.get("learning_rate")

    def _defaults_key(self, choices: dict[str, str | None]) -> tuple[Any, tuple[str, ...]]:
        chosen = [f"{group}={choices[group]}" for group in OPTION_GROUPS if choices.get(group)]
        return tuple(self._own_texts.items()), tuple(chosen)

    def _hydra_compose(
        self, overrides: Sequence[str], mode: RunMode = RunMode.RUN, name: str = "train"
    ) -> DictConfig:
        with self._temporary_loader() as loader:
            return loader.load_configuration(name, list(overrides), mode, from_shell=False)

    def _options_brought_by(self, group: str, option: str) -> dict[str, str | None]:
        return dict(self._remembered(chosen_options, (f"{group}={option}",)))

    def _remembered(self, read: Callable[..., Any], choices: tuple[str, ...]) -> Any:
        key = (read, *self._own_texts.items(), *choices)
        if key not in _READ:
            with self._temporary_loader() as loader:
                _READ[key] = read(loader, "train", list(choices))
        return _READ[key]

    @contextmanager
    def _temporary_loader(self) -> Iterator[ConfigLoader]:
        hydra.version.setbase("1.3")
        with TemporaryDirectory() as copies:
            self.copy_own_options(Path(copies))
            try:
                yield config_loader(CONF_DIR, before=Path(copies))
            except yaml.YAMLError as error:
                reason = " ".join(str(error).split()).replace(copies, str(self.config_dir))
                raise UserError(f"An option is not valid YAML: {reason}") from None

    @cached_property
    def _own_texts(self) -> dict[str, str]:
        return own_option_texts(self.config_dir) if self.config_dir else {}

    @cached_property
    def _sections(self) -> list[Mapping[str, Any]]:
        return built_in_sections() + sections_in(self._own_texts.values())

    @contextmanager
    def _explained(self, overrides: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except (HydraException, OmegaConfBaseException, ValueError, OSError) as error:
            if isinstance(error, OSError) and error.errno in DISK_FULL:
                error.filename = error.filename or gettempdir()  # For the options' copies.
                raise
            raise self._explain(error, overrides) from None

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
                known = [key for key in known if not key.startswith("choices.")]
                return unknown_key(unescaped(found[1]), known)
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


def _loss_of_the_task(composed: DictConfig) -> str | None:
    data = cast(dict[str, Any], OmegaConf.to_container(composed.data))
    task = task_table(data).get(str(data.get("task")))
    return task.loss if task else None


def _resolved(composed: DictConfig) -> dict[str, Any]:
    job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    make_current(composed)
    values = with_unescaped_keys(OmegaConf.to_container(job, resolve=True, throw_on_missing=True))
    choices = composed.hydra.runtime.choices
    return values | {"choices": {group: choices.get(group) for group in GROUPS}}
