seed: 0
name: maml
tags: []
resume: null
model:
  _target_: normscope.families.meta.maml.Maml
  widths:
  - 8
  - 8
  inner_steps: 1
  eval_inner_steps: 2
  inner_rate: null
  learn_rates: true
  first_order: false
  grey: false
  invert: false
  dropout: 0.0
  spec:
    takes:
    - support_inputs
    - support_targets
    - query_inputs
    gives:
    - prediction
    - by_step
    sizes:
    - target
    - batch_shapes
    default_tasks:
    - episodes
    predictors:
    - normscope.families.meta.prediction.FewShotPredictor
    rules:
      widths:
        type: int
        ge: 1
      inner_steps:
        ge: 1
      eval_inner_steps:
        ge: 1
        nullable: true
      inner_rate:
        type: float
        gt: 0
      dropout:
        ge: 0
        lt: 1
data:
  _target_: normscope.families.meta.sinusoids.Sinusoids
  shots: 10
  queries: 30
  tasks: 8
  spec:
    takes:
    - by_step
    gives:
    - support_inputs
    - support_targets
    - query_inputs
    - vector
    rules:
      shots:
        ge: 1
      queries:
        ge: 1
      tasks:
        ge: 1
loss:
  _target_: normscope.families.meta.losses.FewShotLoss
  spec:
    takes:
    - prediction
    - by_step
    - vector|label
    sizes:
    - target
optimizer:
  learning_rate: 0.02
  clip_global_norm: 10.0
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
  eval_every: 1000
  eval_batches: 1
  eval_ema: true
  checkpoint_every: 2000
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
  model: maml
  backbone: null
  head: null
  text_encoder: null
  data: sinusoids
  loss: few_shot
  optimizer: adam_fast
  schedule: cosine
  hardware: auto
  collections: norms
  logger: local
  experiment: null
  debug: null
  sweep: null
