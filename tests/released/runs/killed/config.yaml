seed: 0
name: taskonomy_feedforward
tags: []
resume: null
model:
  backbone:
    _target_: normscope.backbones.convnet.ConvNet
    widths:
    - 4
    - 4
    - 4
    - 4
    depths:
    - 1
    - 1
    - 1
    - 1
    frozen: false
    end_point: null
    spec:
      rules:
        widths:
          ge: 1
          not_empty: true
        depths:
          ge: 1
          same_length_as: widths
        end_point:
          type: str
  representation_dim: 4
  dropout: 0.5
  weight_decay: 0.0
  decoder_only: false
  transfer: none
  pixels_grid: 4
  spec:
    gives:
    - prediction
    sizes:
    - target
    tf1: normscope.taskonomy.tf1
    rules:
      representation_dim:
        ge: 1
      dropout:
        ge: 0
        lt: 1
      weight_decay:
        ge: 0
      transfer:
        choices:
        - none
        - representation
        - pixels
      pixels_grid:
        ge: 1
      head_layers:
        ge: 1
      hidden_dim:
        ge: 1
      head_weight_decay:
        type: float
        ge: 0
    takes:
    - image
    - vector|label|distribution
    default_tasks:
    - vanishing_point
    - classification
  head_layers: 2
  hidden_dim: 8
  head_weight_decay: null
  _target_: normscope.taskonomy.models.feedforward.Feedforward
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
  learning_rate: 0.03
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
  _target_: keras.optimizers.SGD
  momentum: 0.9
  nesterov: false
  spec:
    rules:
      momentum:
        ge: 0
        lt: 1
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
  every: 20
  include: []
  exclude: []
logger:
  dashboards:
  - tensorboard
  samples: 1
  wandb:
    project: normscope
    entity: null
    mode: auto
    timeout: 15.0
    group: null
    name: null
trainer:
  steps: 80
  epochs: null
  batch_size: 8
  log_every: 3
  eval_every: 40
  eval_batches: 1
  eval_ema: true
  checkpoint_every: 40
  keep_checkpoints: 3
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
  model: taskonomy_feedforward
  backbone: convnet
  data: rooms
  loss: mse
  optimizer: sgd
  schedule: cosine
  hardware: auto
  collections: norms
  logger: tensorboard
  experiment: null
  debug: null
  sweep: null
