"""Turning a composed config into a typed one, and the checks that span several keys."""

import copy
import difflib
import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, cast

from hydra.types import RunMode
from omegaconf import OmegaConf
from pydantic import ValidationError

from normscope.config.base_model import base_model_of
from normscope.config.cluster import find_worker
from normscope.config.compiled import given_keys
from normscope.config.components import (
    check_component,
    check_files,
    is_component,
    model_file,
    spec_of,
)
from normscope.config.fields import explain, flatten
from normscope.config.groups import group_configs, refuse_replaced_arguments
from normscope.config.option_files import CONF_DIR, options_in
from normscope.config.schema import Config, HardwareConfig, OptimizerConfig, VariationalConfig
from normscope.config.tasks import BY_TASK, chosen_task
from normscope.errors import UserError, warn_once
from normscope.internals.hydra import config_loader

BUILT_IN_COLLECTIONS = ("norms", "gradients", "weights", "updates", "losses", "activations")
_GEOMETRY_COLLECTIONS = ("rms", "changes", "spectra", "gradient_noise")
_TAGS_OF_SPECTRA = ("spectral_norm", "stable_rank", "effective_rank")
_COMPONENTS = ("model", "data", "loss", "schedule")


def parse(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> Config:
    """Checks keys, types and ranges. `defaults` is the same choice of options, unchanged."""
    try:
        config = Config.model_validate(dict(values))
    except ValidationError as error:
        raise explain(error, "", [*flatten(defaults), *defaults["choices"]]) from None
    for key in _COMPONENTS:
        setattr(config, key, check_component(key, values[key], defaults[key]))
    config.optimizer = checked_optimizer(config.optimizer, defaults["optimizer"])
    if config.hardware.threads is None:
        # Results depend on the thread count, so the run records the one it used.
        affinity = getattr(os, "sched_getaffinity", None)
        config.hardware.threads = len(affinity(0)) if affinity else os.cpu_count() or 1
    _check_model_file(config.model, defaults["model"])
    if config.optimizer.base_model:
        base_model_of(config, defaults["model"])
    _check_trainer(config)
    _check_hardware(config)
    _check_collections(config)
    _check_init(config)
    _check_variational(config.variational)
    return config


def parse_stored(values: Mapping[str, Any]) -> Config:
    """A run's own config, which is its own schema."""
    return parse(values, with_built_in_types(values))


def with_built_in_types(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config as the schema of itself. Its file may have been edited or damaged since.

    So where a section is one of our own options, that option's defaults give the keys' types.
    """
    schema, choices = copy.deepcopy(dict(stored)), stored["choices"]
    ours = [key for key in _COMPONENTS if str(choices.get(key)) in options_in(CONF_DIR, key)]
    defaults = _built_in_defaults(*(f"{group}={choices[group]}" for group in ours))
    for group in ours:
        section, own = schema.get(group), defaults[group]
        if not isinstance(section, dict) or section.get("_target_") != own.get("_target_"):
            continue
        ruled = spec_of(section, group).rules
        for key, default in own.items():
            is_plain = not isinstance(default, dict | None) and "${" not in str(default)
            if is_plain and key in section:
                section[key] = default
            elif key in ruled and key not in section:
                raise UserError(f"The run's config.yaml lacks {group}.{key}.")
    return schema


@cache
def _built_in_defaults(*choices: str) -> dict[str, Any]:
    composed = config_loader(CONF_DIR).load_configuration("train", list(choices), RunMode.RUN)
    return cast(dict[str, Any], OmegaConf.to_container(composed))


def check_inputs(config: Config, *, with_model_files: bool = True) -> None:
    """Checks that data, model and loss fit together, and that their files exist.

    A model that is restored from a checkpoint no longer needs its pretrained weights' file.
    """
    specs = {key: spec_of(getattr(config, key), key) for key in ("data", "model", "loss")}
    label = {key: f"{key}={config.choices.get(key)}" for key in specs}
    parts = {name: part for name, part in config.model.items() if is_component(part)}
    for name, part in parts.items():
        for wanted in spec_of(part, f"model.{name}").takes:
            if wanted not in specs["model"].takes:
                raise UserError(
                    f"model.{name} needs a model that takes {wanted}, but {label['model']} takes "
                    f"only {', '.join(specs['model'].takes) or 'nothing'}."
                )
    task = chosen_task(config.data, config.choices["data"])
    if task:
        specs["data"].gives = list(task.gives)
        label["data"] += f" data.task={config.data['task']}"
    for taker, givers in (("model", ["data"]), ("loss", ["data", "model"]), ("data", ["model"])):
        offered = [name for giver in givers for name in specs[giver].gives]
        for wanted in specs[taker].takes:
            if not set(wanted.split("|")) & set(offered):
                raise MisfitError(
                    f"{label[taker]} takes {wanted.replace('|', ' or ')}, but "
                    f"{' with '.join(label[giver] for giver in givers)} gives only "
                    f"{', '.join(offered) or 'nothing'}.",
                    group="loss" if taker == "loss" else "data",
                )
    if config.choices["loss"] == BY_TASK:
        raise MisfitError(
            f"loss={BY_TASK} needs a data.task, and {label['data']} has none.", "loss"
        )
    for key in specs if with_model_files else ("data", "loss"):
        check_files(key, getattr(config, key))


class MisfitError(UserError):
    """Options that do not fit together. Another option of `group` might."""

    def __init__(self, message: str, group: str) -> None:
        super().__init__(message)
        self.group = group


def check_batch_divides(config: Config, replicas: int) -> None:
    size, slices = config.trainer.batch_size, config.optimizer.accumulate
    parts = replicas * slices
    if size % parts:
        raise UserError(
            f"trainer.batch_size is {size}, but should be a multiple of {parts} ({replicas} "
            f"replicas times optimizer.accumulate={slices}), such as "
            f"{max(1, round(size / parts)) * parts}."
        )


def checked_optimizer(optimizer: OptimizerConfig, defaults: Mapping[str, Any]) -> OptimizerConfig:
    shared = {key: getattr(optimizer, key) for key in OptimizerConfig.model_fields}
    own = optimizer.component
    refuse_replaced_arguments("optimizer", own)
    checked = OptimizerConfig(**shared, **check_component("optimizer", own, dict(defaults)))
    group_configs(checked)
    may_get_an_average = given_keys(own) is not None
    if checked.ema_overwrite_every and not (checked.ema_decay or may_get_an_average):
        raise UserError("optimizer.ema_overwrite_every is set, but optimizer.ema_decay is not.")
    if checked.scale_init and not checked.base_model:
        raise UserError("optimizer.scale_init is true, but optimizer.base_model is not set.")
    if checked.layer_decay_starts and checked.layer_decay is None:
        raise UserError("optimizer.layer_decay_starts is set, but optimizer.layer_decay is not.")
    return checked


def _check_model_file(model: dict[str, Any], defaults: Mapping[str, Any]) -> None:
    """The default factory gives way to a file, so that the config shows what is used."""
    spec = spec_of(model)
    if model_file(model) and spec.factory:
        factory, model[spec.factory] = model[spec.factory], None
        if factory and factory != defaults.get(spec.factory):
            raise UserError(
                f"model.{spec.model_file} and model.{spec.factory} ({factory}) each name a model. "
                "Set one of them to null. For classes of yours that the file needs, there is "
                "model.custom_objects."
            )


def check_loss_scaling(hardware: HardwareConfig) -> None:
    if hardware.devices == "parameter_server" and hardware.loss_scaling:
        raise UserError(
            "hardware=parameter_server cannot scale the loss. Use hardware=multi_worker or, for a "
            "model that does not compute in float16, set hardware.loss_scaling=false."
        )


def _check_trainer(config: Config) -> None:
    trainer = config.trainer
    if trainer.steps is None and trainer.epochs is None:
        raise UserError("trainer.steps and trainer.epochs are both null. Set one of them.")
    if not trainer.monitor.startswith("eval/"):
        raise UserError(
            f"trainer.monitor is {trainer.monitor!r}, but should be a validation tag such as "
            "eval/accuracy or eval/losses/total."
        )
    if trainer.monitor_mode == "auto":
        is_loss = trainer.monitor.startswith("eval/losses/")
        if not is_loss and "accuracy" not in trainer.monitor:
            raise UserError(
                f"trainer.monitor is {trainer.monitor}, neither eval/losses/... nor an accuracy. "
                "Set trainer.monitor_mode to min or max."
            )
        trainer.monitor_mode = "min" if is_loss else "max"
    if trainer.profile_steps and trainer.profile_steps[0] > trainer.profile_steps[1]:
        raise UserError(
            f"trainer.profile_steps is {trainer.profile_steps}, but should be [first, last]."
        )
    for tag in config.tags:
        if not 1 <= len(tag) <= 64:
            raise UserError(f"tags holds {tag!r}, but a tag should have 1 to 64 characters.")


def _check_hardware(config: Config) -> None:
    hardware = config.hardware
    if hardware.xla and hardware.eager:
        raise UserError("hardware.xla compiles the step and hardware.eager does not. Choose one.")
    if hardware.cpu_replicas > 1 and hardware.devices != "cpu":
        raise UserError(
            f"hardware.cpu_replicas is {hardware.cpu_replicas}, but hardware.devices is "
            f"{hardware.devices}. Use hardware=cpu_mirrored."
        )
    is_half = hardware.precision == "mixed_float16"
    if hardware.devices == "parameter_server" and (hardware.xla or hardware.eager or is_half):
        raise UserError(
            "hardware=parameter_server sends graphs that span several machines, without loss "
            "scaling. Set hardware.xla=false and hardware.eager=false, and for half precision "
            "hardware.precision=mixed_bfloat16. Or use hardware=multi_worker."
        )
    check_loss_scaling(hardware)
    check_batch_divides(config, hardware.cpu_replicas * find_worker(hardware).count)


def _check_collections(config: Config) -> None:
    collections = config.collections
    for key, names in (("names", collections.names), ("histograms", collections.histograms)):
        for name in names:
            if name == "end_points":
                raise UserError(
                    f"collections.{key} holds end_points, which are whole tensors and not logged. "
                    'Read them with normscope.record("end_points").'
                )
            if "/" in name or name in ("eval", "test", "histograms", "optimizer"):
                raise UserError(f"collections.{key} holds {name!r}, which would clash with tags.")
            if name in _TAGS_OF_SPECTRA and "spectra" in collections.names:
                raise UserError(f"collections.{key} holds {name!r}, which is a part of spectra.")
            if near := _near_miss(name, BUILT_IN_COLLECTIONS):
                raise UserError(f"collections.{key} holds {name!r}. Did you mean {near}?")
            if meant := _meant_for_geometry(name):
                warn_once(
                    f"collections.{key} holds {name!r}, which logs only what your model collects "
                    f"under that name. Did you mean {meant}?"
                )


def _meant_for_geometry(name: str) -> str | None:
    """No reason to refuse it, since a user's own collection may well have such a name."""
    if name == "geometry":
        return "collections=geometry"
    return "spectra" if name in _TAGS_OF_SPECTRA else _near_miss(name, _GEOMETRY_COLLECTIONS)


def _near_miss(name: str, known: Sequence[str]) -> str | None:
    """Any name makes a collection, so only a near miss counts as a typo."""
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.85)
    return near[0] if near and name not in known else None


def _check_init(config: Config) -> None:
    init = config.init
    for rule in init.rename:
        if rule.count(":") != 1:
            raise UserError(f"init.rename holds {rule!r}, but should hold OLD_PREFIX:NEW_PREFIX.")
    chooses = init.include or init.exclude or init.rename or init.assets or init.weights == "ema"
    if chooses and init.checkpoint is None:
        raise UserError("init says what to load, but init.checkpoint does not name a run.")


def _check_variational(config: VariationalConfig) -> None:
    changed = [key for key, value in VariationalConfig() if getattr(config, key) != value]
    if changed and not config.variables:
        raise UserError(
            f"variational.{changed[0]} is set, but variational.variables names nothing."
        )
    scales, shares = config.prior_scales, config.prior_shares
    if shares and len(shares) != len(scales):
        raise UserError(
            f"variational.prior_shares is {shares}, but should be as long as "
            f"variational.prior_scales ({scales})."
        )
    if len(scales) > 1 and config.divergence == "analytic":
        raise UserError(
            f"variational.prior_scales is {scales}, and a mixture has no analytic divergence. Set "
            "variational.divergence=sampled."
        )
