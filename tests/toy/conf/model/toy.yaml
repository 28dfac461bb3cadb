# @package _global_
defaults:
  - override /data: toy
  - override /loss: toy_squared
  - override /optimizer: adam
  - override /schedule: constant
  - _self_

model:
  _target_: toy_family.ToyModel
  hidden_dim: 8
  dropout: 0.2
  batch_norm: true
  penalties: false
  spec:
    takes: [features, token, mask]
    gives: [prediction]
    sizes: [num_targets]

trainer:
  steps: 6
  batch_size: 16
  log_every: 1
