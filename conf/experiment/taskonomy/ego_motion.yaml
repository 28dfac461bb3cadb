# @package _global_
# python src/train.py experiment=taskonomy/ego_motion data.root=TASKONOMY
# 38,351,964 trainable parameters.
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
  task: ego_motion
model:
  head_layers: 3
  hidden_dim: 1024
  dropout: 0.5
  head_weight_decay: 1.0e-4
trainer:
  batch_size: 8
