seed: 0
name: constant
tags: []
resume: null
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
data:
  task: vanishing_point
  image_size:
  - 32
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
  rooms: 10
  rooms_seed: 0
loss:
  _target_: normscope.taskonomy.losses.MeanSquaredError
  weight: 1.0
  spec:
    takes:
    - prediction
    - vector
    rules:
      weight:
        gt: 0
optimizer:
  learning_rate: 0.0015676677195506068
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
hardware:
  devices: auto
  cpu_replicas: 1
  threads: 1
  xla: false
  eager: false
  deterministic: false
  precision: float32
  loss_scale: 32768.0
  loss_scale_growth_every: 2000
  slurm_port: 23456
collections:
  names:
  - norms
  - gradients
  - weights
  - updates
  - losses
  histograms:
  - norms
  every: 1
  include: []
  exclude: []
logger:
  dashboards: []
  samples: 0
  wandb:
    project: normscope
    entity: null
    mode: auto
    timeout: 15.0
    group: stored_search-52daf3
    name: learning_rate=0.00157
trainer:
  steps: 3
  epochs: null
  batch_size: 8
  log_every: 1
  eval_every: 250
  eval_batches: 1
  eval_ema: true
  checkpoint_every: 500
  keep_checkpoints: 1
  monitor: eval/losses/total
  monitor_mode: min
  patience: null
  min_delta: 0.0
  train_only: []
  freeze: []
  overfit_batch: false
  profile_steps: null
init:
  checkpoint: null
  which: best
  weights: live
  include: []
  exclude: []
  rename: []
  assets: false
choices:
  model: constant
  backbone: null
  data: rooms
  loss: mse
  optimizer: adam_fast
  schedule: cosine
  hardware: auto
  collections: norms
  logger: local
  experiment: null
  debug: null
  sweep: null
