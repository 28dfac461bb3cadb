# @package _global_
# python src/train.py experiment=taskonomy/fix_pose data.root=TASKONOMY
# 32,060,502 trainable parameters.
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
  task: fix_pose
model:
  head_layers: 2
  hidden_dim: 2048
  dropout: 0.5
  head_weight_decay: 1.0e-4
trainer:
  batch_size: 16
