seed: 0
name: pixels__rgb2depth
tags: []
resume: null
model:
  backbone:
    _target_: normscope.backbones.convnet.ConvNet
    widths:
    - 16
    - 32
    - 64
    - 96
    depths:
    - 1
    - 1
    - 2
    - 2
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
  representation_dim: 32
  dropout: 0.0
  weight_decay: 0.0
  decoder_only: true
  transfer: pixels
  pixels_grid: 2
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
      decoder_widths:
        ge: 1
        not_empty: true
      upsampling_layers:
        ge: 2
        increasing: true
    takes:
    - image
    - map|label_map|segments
    default_tasks:
    - rgb2sfnorm
    - autoencoder
  _target_: normscope.taskonomy.models.dense.EncoderDecoder
  decoder_widths:
  - 4
  - 4
  - 4
  - 4
  upsampling_layers:
  - 3
  - 4
  - 5
  final_tanh: false
data:
  task: rgb2depth
  image_size:
  - 32
  cache: true
  skip_bad_images: false
  flip: false
  standardize: fitted
  representations: []
  train_split: validation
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
  _target_: normscope.taskonomy.losses.MaskedL1
  weight: 1.0
  spec:
    takes:
    - prediction
    - map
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
  eval_every: 500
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
  model: taskonomy_dense
  backbone: convnet
  data: rooms
  loss: masked_l1
  optimizer: adam
  schedule: cosine
  hardware: auto
  collections: norms
  logger: local
  experiment: null
  debug: null
  sweep: null
