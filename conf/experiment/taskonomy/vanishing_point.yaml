# @package _global_
# python src/train.py experiment=taskonomy/vanishing_point data.root=TASKONOMY
# 27,872,345 trainable parameters.
defaults:
  - /shared/published_taskonomy
  - override /model: taskonomy_feedforward
  - override /backbone: taskonomy
  - override /data: taskonomy
  - override /loss: mse
  - override /optimizer: adam
  - override /schedule: piecewise
  - _self_

data:
  task: vanishing_point
model:
  head_layers: 2
  hidden_dim: 2048
  dropout: 0.5
  head_weight_decay: 2.0e-6
loss:
  weight: 2.0  # The original counts this loss twice.
optimizer:
  clip_variable_norm: 1.0
