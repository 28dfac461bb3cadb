seed: 0
name: own_encoder
tags: []
resume: null
model:
  _target_: own_code.encoder_model
  spec:
    takes:
    - image
    - vector
    gives:
    - prediction
    sizes:
    - target
    default_tasks:
    - vanishing_point
    tf1: normscope.taskonomy.tf1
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
  workers: 1
  spec:
    of_the_loop:
    - workers
    resumable:
    - cache
    source_runs: representations
    kept:
    - task
    - image_size
    - standardize
    - representations
    rules:
      workers:
        ge: 1
        le: 256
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
      normal_axes:
        choices:
        - taskonomy
        - y_up
      rooms_seed:
        ge: 0
    task_table: normscope.families.taskonomy.tasks.ROOM_TASKS
  _target_: normscope.families.taskonomy.datasets.rooms.load
  rooms: 10
  rooms_seed: 0
  normal_axes: taskonomy
loss:
  _target_: normscope.families.taskonomy.losses.MeanSquaredError
  weight: 1.0
  spec:
    takes:
    - prediction
    - vector
    rules:
      weight:
        gt: 0
optimizer:
  learning_rate: 0.002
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
  groups: {}
  weight_decay_start_step: 1
  layer_decay: null
  layer_decay_starts: []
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
  xla: null
  eager: false
  deterministic: false
  fast_cpu_ops: true
  precision: float32
  loss_scale: 32768.0
  loss_scale_growth_every: 2000
  slurm_port: 23456
  table_shards: null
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
  every_layer: false
logger:
  dashboards: []
  samples: 0
  wandb:
    project: normscope
    entity: null
    mode: auto
    timeout: 15.0
    group: null
    name: null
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
choices:
  model: own_encoder
  backbone: null
  head: null
  text_encoder: null
  data: rooms
  loss: mse
  optimizer: adam
  schedule: cosine
  hardware: auto
  collections: norms
  logger: local
  experiment: null
  debug: null
  sweep: null
