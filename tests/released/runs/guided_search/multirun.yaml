hydra:
  run:
    dir: outputs/${hydra:runtime.choices.model}/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: guided_search
    subdir: ${hydra.job.num}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    sampler:
      _target_: optuna.samplers.TPESampler
      seed: 0
      n_startup_trials: 2
      n_ei_candidates: 24
      consider_prior: null
      prior_weight: null
      consider_magic_clip: null
      consider_endpoints: null
      multivariate: false
      warn_independent_sampling: null
    _target_: normscope.sweeps.search.Search
    n_trials: 3
    n_jobs: 1
    params:
      optimizer.learning_rate: tag(log, interval(1e-5, 1e-1))
    custom_search_space: null
    storage: null
    study_name: null
    direction: minimize
    max_failure_rate: 0.5
    search_space: null
  help:
    app_name: python src/train.py
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: "Train a model and log its norms to TensorBoard and W&B.\n\nusage: ${hydra.help.app_name}\
      \ [-m] [GROUP=OPTION ...] [KEY=VALUE ...]\n\nGroups and their options:\n\n$APP_CONFIG_GROUPS\n\
      Examples:\n\n  ${hydra.help.app_name} model=vqa_recurrent\n  ${hydra.help.app_name}\
      \ model=vqa_recurrent data=daquar data.root=~/data/daquar\n  ${hydra.help.app_name}\
      \ model=keras model.factory=mine.make data=arrays data.root=mine.npz\n  ${hydra.help.app_name}\
      \ model=vqa_attention optimizer=sgd optimizer.learning_rate=0.1\n  ${hydra.help.app_name}\
      \ collections=full collections.every=10 trainer.steps=200\n  ${hydra.help.app_name}\
      \ -m seed=0,1,2 model.num_steps=2,4\n  ${hydra.help.app_name} resume=outputs/vqa_recurrent/RUN\n\
      \nFlags:\n\n  --cfg job          print every key of the composed config, and\
      \ stop\n  --config-dir DIR   also take options from your own folder of groups\n\
      \  -m, --multirun     run each combination of the comma-separated values\n \
      \ --trust            resume a run or sweep that names classes outside normscope\n\
      \  --hydra-help       list Hydra's other flags\n\ndocs/configuration.md describes\
      \ every key.\n"
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][HYDRA] %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root:
      level: INFO
      handlers:
      - console
    loggers:
      logging_example:
        level: DEBUG
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: null
  searchpath: []
  callbacks: {}
  output_subdir: null
  overrides:
    hydra:
    - hydra.sweeper.n_trials=3
    - hydra.sweeper.sampler.n_startup_trials=2
    - hydra.sweeper.max_failure_rate=0.5
    - hydra.sweep.dir='guided_search'
    task:
    - sweep=optuna
    - model=keras
    - logger=local
  job:
    name: train
    chdir: null
    override_dirname: logger=local,model=keras,sweep=optuna
    id: ???
    num: ???
    config_name: train
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /RELEASED_RUNS
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: /checkout/conf
      schema: file
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      sweep: optuna
      debug: null
      experiment: null
      text_encoder: null
      head: null
      model: keras
      logger: local
      collections: norms
      hardware: auto
      schedule: cosine
      optimizer: adam
      loss: keras
      data: strokes
      backbone: null
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: default
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: optuna
      hydra/sweeper/sampler: tpe
      hydra/launcher: basic
      hydra/output: default
  verbose: false
seed: 0
name: ${hydra:runtime.choices.model}
tags: []
resume: null
trainer:
  steps: 1000
  epochs: null
  batch_size: 64
  log_every: 25
  eval_every: 250
  eval_batches: null
  eval_ema: true
  checkpoint_every: 500
  keep_checkpoints: 3
  monitor: eval/losses/total
  monitor_mode: auto
  patience: null
  min_delta: 0.0
  train_only: []
  freeze: []
  overfit_batch: false
  profile_steps: null
optimizer:
  clip_global_norm: null
  clip_variable_norm: null
  accumulate: 1
  weight_decay_loss: 0.0
  weight_decay_loss_exclude:
  - '*bias'
  - '*beta'
  weight_decay_in_total: true
  weight_decay_start_step: 1
  weight_noise: 0.0
  weight_noise_exclude: []
  gradient_noise: 0.0
  ema_decay: null
  groups: {}
  layer_decay: null
  layer_decay_starts: []
  _target_: keras.optimizers.Adam
  learning_rate: 0.002
  beta_1: 0.9
  beta_2: 0.999
  epsilon: 1.0e-08
  spec:
    rules:
      beta_1:
        ge: 0
        lt: 1
      beta_2:
        ge: 0
        lt: 1
      epsilon:
        gt: 0
hardware:
  threads: null
  xla: null
  eager: false
  deterministic: false
  fast_cpu_ops: true
  precision: float32
  loss_scale: 32768.0
  loss_scale_growth_every: 2000
  slurm_port: 23456
  table_shards: null
  devices: auto
  cpu_replicas: 1
collections:
  every: ${trainer.log_every}
  include: []
  exclude: []
  every_layer: false
  names:
  - norms
  - gradients
  - weights
  - updates
  - losses
  histograms:
  - norms
logger:
  samples: 8
  wandb:
    project: ${oc.env:WANDB_PROJECT,normscope}
    entity: ${oc.env:WANDB_ENTITY,null}
    group: ${oc.env:WANDB_RUN_GROUP,null}
    name: ${oc.env:WANDB_NAME,null}
    mode: auto
    timeout: 15.0
  dashboards: []
init:
  checkpoint: null
  which: best
  weights: live
  include: []
  exclude: []
  rename: []
  assets: false
variational:
  variables: []
  initial_sigma: 0.007
  prior_scales:
  - 1.0
  prior_shares: []
  divergence: analytic
  weight: 1.0
  warmup_steps: 0
  examples: null
  draws: 32
data:
  _target_: normscope.families.generic.examples.strokes
  size: 2000
  spec:
    takes:
    - prediction
    gives:
    - input
    - label
    rules:
      size:
        ge: 10
loss:
  _target_: normscope.families.generic.losses.KerasLoss
  name: null
  arguments: {}
  class_weights: null
  spec:
    takes:
    - prediction
    - label|labels|vector
    sizes:
    - target
    - class_counts
    rules:
      name:
        type: str
schedule:
  _target_: normscope.training.schedules.WarmupCosine
  warmup_steps: 100
  decay_until: null
  final_factor: 0.0
  spec:
    rules:
      warmup_steps:
        ge: 0
      decay_until:
        type: int
        ge: 1
      final_factor:
        ge: 0
        le: 1
model:
  _target_: normscope.families.generic.model.KerasModel
  factory: normscope.families.generic.examples.small_network
  folder: .
  arguments: {}
  dropout: null
  spec:
    takes:
    - input|image
    gives:
    - prediction
    sizes:
    - target
    - batch_shapes
    optional_sizes:
    - columns
    default_tasks:
    - classification
    - vanishing_point
    predictors:
    - normscope.families.generic.prediction.TablePredictor
    - normscope.families.generic.prediction.ArrayPredictor
    - normscope.families.taskonomy.prediction.TaskPredictor
    rules:
      folder:
        type: path
      dropout:
        type: float
        ge: 0
        lt: 1
