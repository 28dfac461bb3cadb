name: watched
tags: []
settings: {}
model:
  class: Sequential
optimizer:
  name: sgd
  learning_rate: 1.0
  weight_decay: null
  clipnorm: null
  global_clipnorm: null
  clipvalue: null
  use_ema: false
  ema_momentum: 0.99
  ema_overwrite_frequency: null
  loss_scale_factor: null
  gradient_accumulation_steps: null
  momentum: 0.0
  nesterov: false
collections:
  names:
  - norms
  - gradients
  - weights
  - updates
  - losses
  histograms:
  - norms
  every: 2
  include: []
  exclude: []
  every_layer: false
logger:
  dashboards:
  - tensorboard
  samples: 0
  wandb:
    project: normscope
    entity: null
    mode: auto
    timeout: 15.0
    group: null
    name: null
trainer:
  log_every: 2
  monitor: eval/losses/total
  monitor_mode: min
  keep_checkpoints: 0
