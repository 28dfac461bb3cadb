# @package _global_
# python src/train.py experiment=taskonomy/non_fixated_pose data.root=TASKONOMY
# 36,258,902 trainable parameters.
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
  task: non_fixated_pose
model:
  head_layers: 3
  hidden_dim: 2048
  dropout: 0.5
  head_weight_decay: 1.0e-4
trainer:
  batch_size: 8
