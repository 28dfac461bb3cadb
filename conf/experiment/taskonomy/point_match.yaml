# @package _global_
# python src/train.py experiment=taskonomy/point_match data.root=TASKONOMY
# 24,705,106 trainable parameters.
defaults:
  - /shared/published_taskonomy
  - override /model: siamese
  - override /backbone: taskonomy
  - override /data: taskonomy
  - override /loss: by_task
  - override /optimizer: adam
  - override /schedule: piecewise
  - _self_

data:
  task: point_match
model:
  head_layers: 2
  hidden_dim: 256
  dropout: 0.5
  head_weight_decay: 1.0e-4
