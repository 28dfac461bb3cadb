# @package _global_
# python src/train.py experiment=vqa_rad data.root=VQA_RAD
# The result is in docs/results.md.
defaults:
  - /shared/small_vqa_set
  - override /model: vqa_attention
  - override /backbone: resnet50
  - override /data: vqa_rad
  - _self_

data:
  # Every question is needed. To tune, set a fraction: the test split shares the training images,
  # so validation should too.
  validation_fraction: 0.0
  validation_by: question
model:
  region_dim: 256
  dropout: 0.3
trainer:
  steps: 1400
