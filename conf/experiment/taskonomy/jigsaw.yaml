# @package _global_
# python src/train.py experiment=taskonomy/jigsaw data.root=TASKONOMY
# 65,811,636 trainable parameters.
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
  task: jigsaw
model:
  head_layers: 3
  hidden_dim: 2048
  dropout: 0.5
  head_weight_decay: 1.0e-4
trainer:
  batch_size: 4
