seed: 0
name: keras
tags: []
resume: null
model:
  _target_: normscope.families.generic.model.KerasModel
  factory: normscope.families.generic.examples.small_network
  folder: /
  arguments:
    width: 2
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
data:
  _target_: normscope.families.generic.examples.strokes
  size: 100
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
optimizer:
  learning_rate: 0.004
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
  groups:
    early:
      variables:
      - conv1
      learning_rate: 0.02
      start_step: 2
  weight_decay_start_step: 1
  layer_decay: null
  layer_decay_starts: []
  _target_: normscope.training.muon.Muon
  beta_1: 0.9
  beta_2: 0.999
  epsilon: 1.0e-08
  gain: 0.25
  orthogonal_steps: 3
  adam_variables:
  - head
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
      gain:
        gt: 0
      orthogonal_steps:
        ge: 1
        le: 20
      adam_variables:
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
  model: keras
  backbone: null
  head: null
  text_encoder: null
  data: strokes
  loss: keras
  optimizer: muon
  schedule: cosine
  hardware: auto
  collections: norms
  logger: local
  experiment: null
  debug: null
  sweep: null
