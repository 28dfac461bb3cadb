# @package _global_
# python src/train.py experiment=taskonomy/dense data.root=TASKONOMY [data.task=rgb2depth]
# 40,108,803 trainable parameters for normals: 40,108,368, and 145 per output channel.
defaults:
  - /shared/published_taskonomy
  - override /model: taskonomy_dense
  - override /backbone: taskonomy
  - override /data: taskonomy
  - override /loss: by_task
  - override /optimizer: adam
  - override /schedule: piecewise
  - _self_

data:
  task: rgb2sfnorm
model:
  decoder_widths: [1024, 1024, 512, 256, 256, 128, 64, 64, 32, 32, 16, 32, 16]
  upsampling_layers: [8, 10, 12, 14]
  final_tanh: true
