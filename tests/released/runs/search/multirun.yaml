hydra:
  run:
    dir: outputs/${hydra:runtime.choices.model}/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: search
    subdir: ${hydra.job.num}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    sampler:
      _target_: optuna.samplers.TPESampler
      seed: 0
      consider_prior: true
      prior_weight: 1.0
      consider_magic_clip: true
      consider_endpoints: false
      n_startup_trials: 5
      n_ei_candidates: 24
      multivariate: false
      warn_independent_sampling: true
    _target_: hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper
    direction: minimize
    storage: null
    study_name: null
    n_trials: 4
    n_jobs: 1
    max_failure_rate: 0.0
    search_space: null
    params:
      optimizer.learning_rate: tag(log, interval(1e-5, 1e-1))
    custom_search_space: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: "Train a model and log its norms to TensorBoard and W&B.\n\nusage: python\
      \ src/train.py [-m] [GROUP=OPTION ...] [KEY=VALUE ...]\n\nGroups and their options:\n\
      \n$APP_CONFIG_GROUPS\nExamples:\n\n  python src/train.py model=vqa_recurrent\n\
      \  python src/train.py model=vqa_recurrent data=daquar data.root=~/data/daquar\n\
      \  python src/train.py model=vqa_attention optimizer=sgd optimizer.learning_rate=0.1\n\
      \  python src/train.py collections=full collections.every=10 trainer.steps=200\n\
      \  python src/train.py -m seed=0,1,2 model.num_steps=2,4\n  python src/train.py\
      \ resume=outputs/vqa_recurrent/RUN\n\nFlags:\n\n  --cfg job          print every\
      \ key of the composed config, and stop\n  --config-dir DIR   also take options\
      \ from your own folder of groups\n  -m, --multirun     run each combination\
      \ of the comma-separated values\n  --trust            resume a run or sweep\
      \ that names classes outside normscope\n  --hydra-help       list Hydra's other\
      \ flags\n\ndocs/configuration.md describes every key.\n"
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
    - hydra.sweeper.n_trials=4
    - hydra.sweep.dir='search'
    task:
    - sweep=optuna
    - model=constant
    - logger=local
  job:
    name: train
    chdir: null
    override_dirname: logger=local,model=constant,sweep=optuna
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
      model: constant
      logger: local
      collections: norms
      hardware: auto
      schedule: cosine
      optimizer: adam_fast
      loss: by_task
      data: rooms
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
  weight_noise: 0.0
  weight_noise_exclude: []
  gradient_noise: 0.0
  ema_decay: null
  _target_: keras.optimizers.Adam
  learning_rate: 0.02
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
  xla: false
  eager: false
  deterministic: false
  precision: float32
  loss_scale: 32768.0
  loss_scale_growth_every: 2000
  slurm_port: 23456
  devices: auto
  cpu_replicas: 1
collections:
  every: ${trainer.log_every}
  include: []
  exclude: []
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
data:
  task: null
  image_size:
  - 64
  - 64
  cache: true
  skip_bad_images: false
  flip: false
  standardize: fitted
  representations: []
  train_split: train
  spec:
    kept:
    - task
    - image_size
    - standardize
    - representations
    rules:
      task:
        type: str
      image_size:
        ge: 8
        le: 4096
        not_empty: true
      standardize:
        choices:
        - fitted
        - published
      representations:
        type: path
      train_split:
        choices:
        - train
        - validation
      validation_fraction:
        ge: 0
        lt: 1
      test_fraction:
        ge: 0
        le: 1
      rooms:
        ge: 3
      rooms_seed:
        ge: 0
    task_table: normscope.taskonomy.tasks.ROOM_TASKS
  _target_: normscope.taskonomy.datasets.rooms.load
  rooms: 800
  rooms_seed: 0
loss:
  _target_: normscope.interface.Loss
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
  _target_: normscope.taskonomy.models.constant.Constant
  dropout: 0.0
  spec:
    takes:
    - vector|label|distribution|map|label_map|segments
    gives:
    - prediction
    sizes:
    - target
    default_tasks:
    - vanishing_point
    - classification
    tf1: normscope.taskonomy.tf1
    rules:
      dropout:
        ge: 0
        le: 0
