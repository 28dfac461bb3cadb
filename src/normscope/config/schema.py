"""The types and ranges of the keys that every run has. Their defaults are in conf/train.yaml."""

import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from normscope.config.fields import Int, PathText, Section, Text, Texts, as_list
from normscope.patterns import matches

Count = Annotated[Int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Component = dict[str, Any]
"""A `_target_`, its arguments and a `spec`; see `normscope.config.components`."""


class OptimizerConfig(Section):
    """What the loop does around any optimizer. Other keys go to the Keras class."""

    model_config = ConfigDict(extra="allow")

    learning_rate: NonNegative
    clip_global_norm: Positive | None
    clip_variable_norm: Positive | None
    accumulate: Count
    weight_decay_loss: NonNegative
    weight_decay_loss_exclude: Texts
    weight_decay_in_total: bool
    weight_noise: NonNegative
    weight_noise_exclude: Texts
    gradient_noise: NonNegative
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None
    groups: dict[str, dict[str, Any]] = Field(default_factory=dict)  # See `config.groups`.
    weight_decay_start_step: Count = 1
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None
    layer_decay_starts: Texts = Field(default_factory=list)
    clip_value: Positive | None = None
    update_every: Count = 1
    weight_decay_gradient: NonNegative = 0.0
    weight_decay_exclude: Texts | None = None
    ema_overwrite_every: Count | None = None
    like_fit: bool = False
    earlier_steps: Annotated[Int, Field(ge=0)] = 0
    base_model: Texts = Field(default_factory=list)  # See `config.base_model`.
    scale_init: bool | None = None

    @field_validator("weight_decay_exclude", mode="wrap")
    @classmethod
    def _keep_null(cls, value: Any, checked: Any) -> Any:
        """Here null is not an empty list."""
        return None if value is None else checked(value)

    @property
    def component(self) -> Component:
        return dict(self.model_extra or {})


class HardwareConfig(Section):
    devices: Literal["auto", "cpu", "gpu", "multi_gpu", "multi_worker", "parameter_server"]
    cpu_replicas: Count
    threads: Count | None
    xla: bool | None
    eager: bool
    deterministic: bool
    fast_cpu_ops: bool
    precision: Literal["float32", "mixed_bfloat16", "mixed_float16"]
    loss_scale: Annotated[float, Field(ge=1)]
    loss_scale_growth_every: Count
    slurm_port: Annotated[Int, Field(ge=1024, le=65000)]
    table_shards: Count | None = None
    loss_scaling: bool | None = None

    @property
    def scales_loss(self) -> bool:
        is_half = self.precision == "mixed_float16"
        return is_half if self.loss_scaling is None else self.loss_scaling


class CollectionsConfig(Section):
    names: Texts
    histograms: Texts
    every: Count
    include: Texts
    exclude: Texts
    every_layer: bool = False
    probe_examples: Annotated[Int, Field(ge=2)] | None = None

    def keeps(self, tag: str) -> bool:
        is_included = not self.include or matches(tag, self.include)
        return is_included and not matches(tag, self.exclude)


class WandbConfig(Section):
    project: Annotated[Text, Field(pattern=r"^[^/\\#?%:]{1,128}$")]
    entity: Text | None
    mode: Literal["auto", "online", "offline"]
    timeout: Positive
    group: Text | None = None
    name: Text | None = None
    send_samples: bool = False

    @field_validator("mode")
    @classmethod
    def _keep_offline(cls, mode: str) -> str:
        """The config is stored, so the run stays offline in a shell without the variable."""
        is_offline = os.environ.get("WANDB_MODE") in ("offline", "dryrun", "disabled")
        return "offline" if mode == "auto" and is_offline else mode


class LoggerConfig(Section):
    dashboards: list[Literal["tensorboard", "wandb"]]
    samples: Annotated[Int, Field(ge=0)]
    wandb: WandbConfig


class TrainerConfig(Section):
    steps: Count | None
    epochs: Positive | None
    stop_at: Count | None = None
    batch_size: Count
    shuffle: bool = True
    leave_out: Texts = Field(default_factory=list)
    log_every: Count
    eval_every: Count
    eval_batches: Count | None
    eval_ema: bool
    checkpoint_every: Count
    keep_checkpoints: Count
    monitor: Text
    monitor_mode: Literal["auto", "min", "max"]
    patience: Count | None
    min_delta: NonNegative
    train_only: Texts
    freeze: Texts
    overfit_batch: bool
    profile_steps: Annotated[list[Count], Field(min_length=2, max_length=2)] | None


Which = Literal["best", "last"] | int
"""One of a run's checkpoints. A number is its step."""


def as_which(value: Any) -> Which:
    """Also takes a step as a text, or as one of NumPy's integers."""
    if str(value).isdecimal():
        return int(value)
    if value not in ("best", "last"):
        raise ValueError("should be best, last or a step")
    return value


class InitConfig(Section):
    checkpoint: PathText | None
    which: Annotated[Which, BeforeValidator(as_which)]
    weights: Literal["live", "ema"]
    include: Texts
    exclude: Texts
    rename: Texts
    assets: bool


class VariationalConfig(Section):
    variables: Texts = Field(default_factory=list)
    initial_sigma: Positive = 0.007
    prior_scales: Annotated[list[Positive], Field(min_length=1), BeforeValidator(as_list)] = Field(
        default_factory=lambda: [1.0]
    )
    prior_shares: Annotated[list[Positive], BeforeValidator(as_list)] = Field(default_factory=list)
    divergence: Literal["analytic", "sampled"] = "analytic"
    weight: NonNegative = 1.0
    warmup_steps: Annotated[Int, Field(ge=0)] = 0
    examples: Count | None = None
    draws: Annotated[Int, Field(ge=2)] = 32


class Config(Section):
    """A whole run. `config.yaml` in the run directory is its dump."""

    seed: Annotated[Int, Field(ge=0, lt=2**31)]
    name: Annotated[Text, Field(min_length=1)]
    tags: Texts
    resume: PathText | None
    model: Component
    data: Component
    loss: Component
    optimizer: OptimizerConfig
    schedule: Component
    hardware: HardwareConfig
    collections: CollectionsConfig
    logger: LoggerConfig
    trainer: TrainerConfig
    init: InitConfig
    variational: VariationalConfig = VariationalConfig()
    choices: dict[str, str | None]
    """The option taken from each group; filled in when the config is composed."""


class WatchedTrainer(Section):
    log_every: Count
    monitor: Literal["eval/losses/total"] = "eval/losses/total"
    monitor_mode: Literal["min"] = "min"
    keep_checkpoints: Literal[0] = 0


class WatchedConfig(Section):
    """The `config.yaml` of a run that `normscope.watch` writes."""

    name: Annotated[Text, Field(min_length=1)]
    tags: Texts
    settings: dict[str, Any]  # The user's own.
    model: dict[str, Any]
    optimizer: dict[str, Any]
    collections: CollectionsConfig
    logger: LoggerConfig
    trainer: WatchedTrainer


LoggedConfig = Config | WatchedConfig
