# @package _global_
# python src/train.py experiment=taskonomy/class_places data.root=TASKONOMY
# 27,982,991 trainable parameters.
defaults:
  - /shared/published_taskonomy
  - override /model: taskonomy_feedforward
  - override /backbone: taskonomy
  - override /data: taskonomy
  - override /loss: soft_softmax
  - override /optimizer: adam
  - override /schedule: piecewise
  - _self_

data:
  task: class_places
model:
  head_layers: 2
  hidden_dim: 2048
  dropout: 0.5
  head_weight_decay: 1.0e-4
  weight_decay: 1.0e-5
loss:
  weight: 2.0  # The original counts this loss twice.
