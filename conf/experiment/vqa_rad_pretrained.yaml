# @package _global_
# python src/train.py experiment=vqa_rad_pretrained data.root=VQA_RAD
# The result is in docs/results.md.
defaults:
  - /shared/pretrained_vqa
  - override /model: vqa_attention
  - override /backbone: dinov2_small
  - override /text_encoder: minilm
  - override /data: vqa_rad
  - _self_

data:
  image_size: [224, 224]
  validation_fraction: 0.0  # To tune, set a fraction.
  validation_by: question
model:
  modulation: 0.25
  dropout: 0.3
trainer:
  epochs: 40
