seed: 0
name: depth_pose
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
  _target_: normscope.depth.models.depth_pose.DepthPose
  depth_net: decoder
  decoder_widths:
  - 4
  - 4
  - 4
  - 4
  dispnet_widths:
  - 16
  - 32
  - 64
  - 96
  - 128
  pose_net: plain
  pose_widths:
  - 4
  - 4
  - 4
  norm_momentum: 0.9
  num_scales: 4
  dropout: 0.0
  spec:
    takes:
    - snippet
    gives:
    - disparity
    - pose
    - model.pose_net=plain
    sizes:
    - num_sources
    default_tasks:
    - snippets
    tf1: normscope.depth.tf1
    rules:
      depth_net:
        choices:
        - decoder
        - dispnet
      decoder_widths:
        ge: 1
        not_empty: true
      dispnet_widths:
        ge: 1
        not_empty: true
      pose_net:
        choices:
        - plain
        - explainability
        - batch_norm
        - forward_backward
      pose_widths:
        ge: 1
        not_empty: true
      norm_momentum:
        gt: 0
        lt: 1
      num_scales:
        ge: 1
        le: 4
      dropout:
        ge: 0
        lt: 1
data:
  task: snippets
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
  _target_: normscope.depth.losses.sfmlearner.SfmLearner
  smoothness: 0.05
  explainability: 0.2
  normalize_disparity: true
  scale_anchor: 0.01
  overhang: 0.0
  ground: 0.0
  camera_height: 0.07
  outside: ignore
  spec:
    takes:
    - frames
    - intrinsics
    - disparity
    rules:
      smoothness:
        ge: 0
      overhang:
        ge: 0
      ground:
        ge: 0
      camera_height:
        gt: 0
      scale_anchor:
        ge: 0
      explainability:
        gt: 0
      outside:
        choices:
        - ignore
        - edge
        - grey
optimizer:
  learning_rate: 0.001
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
  model: depth_pose
  backbone: convnet
  data: room_paths
  loss: sfmlearner
  optimizer: adam_gentle
  schedule: cosine
  hardware: auto
  collections: norms
  logger: local
  experiment: null
  debug: null
  sweep: null
