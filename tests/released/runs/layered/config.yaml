seed: 0
name: layered_scene
tags: []
resume: null
model:
  _target_: normscope.depth.models.layered.LayeredScene
  trunk: unet
  widths:
  - 4
  - 4
  code_dim: 128
  num_layers: 2
  own_stages: 1
  max_disparity: 1.0
  background_disparity: 0.01
  norm_momentum: 0.9
  dropout: 0.0
  spec:
    takes:
    - motion
    gives:
    - rendered
    default_tasks:
    - posed_pairs
    rules:
      trunk:
        choices:
        - unet
        - plain
      widths:
        ge: 1
        not_empty: true
      code_dim:
        ge: 1
      num_layers:
        ge: 1
      own_stages:
        ge: 1
      max_disparity:
        gt: 0
      background_disparity:
        gt: 0
      norm_momentum:
        gt: 0
        lt: 1
      dropout:
        ge: 0
        lt: 1
data:
  task: posed_pairs
  image_size:
  - 32
  snippet_length: 3
  frame_step: 1
  zoom: 1.0
  flip: true
  cache: true
  skip_bad_images: false
  spec:
    task_table: normscope.depth.tasks.TASKS
    kept:
    - task
    - image_size
    - snippet_length
    rules:
      task:
        type: str
      image_size:
        ge: 16
        le: 4096
        not_empty: true
      snippet_length:
        choices:
        - 3
        - 5
        - 7
        - 9
      frame_step:
        ge: 1
      zoom:
        ge: 1
        le: 2
      max_depth:
        gt: 0
      intrinsics:
        type: float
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
  _target_: normscope.depth.datasets.room_paths.load
  rooms: 10
  rooms_seed: 0
loss:
  _target_: normscope.depth.losses.layered.LayeredSynthesis
  composite: 1.0
  best_layer: 1.0
  self_consistency: 10.0
  ordering: 10.0
  smoothness: 0.1
  margin: 0.05
  spec:
    takes:
    - frames
    - rendered
    rules:
      composite:
        ge: 0
      best_layer:
        ge: 0
      self_consistency:
        ge: 0
      ordering:
        ge: 0
      smoothness:
        ge: 0
      margin:
        ge: 0
        le: 0.4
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
choices:
  model: layered_scene
  backbone: null
  data: room_paths
  loss: layered
  optimizer: adam
  schedule: cosine
  hardware: auto
  collections: norms
  logger: local
  experiment: null
  debug: null
  sweep: null
