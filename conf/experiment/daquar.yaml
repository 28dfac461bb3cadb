# @package _global_
# python src/train.py experiment=daquar data.root=DAQUAR
# The result is in docs/results.md.
defaults:
  - /shared/small_vqa_set
  - override /model: vqa_attention
  - override /backbone: resnet50
  - override /data: daquar
  - _self_

data:
  image_size: [160, 224]
  validation_fraction: 0.05
model:
  backbone:
    end_point: pooled  # With only 800 images, attention over the layer4 grid scores less.
  num_glimpses: 1
  dropout: 0.4
optimizer:
  learning_rate: 0.003
trainer:
  steps: 2700
  eval_every: 900
