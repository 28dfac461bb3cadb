# @package _global_
# python src/train.py experiment=daquar_pretrained data.root=DAQUAR
# The result is in docs/results.md.
defaults:
  - /shared/pretrained_vqa
  - override /model: vqa_attention
  - override /backbone: dinov2_small
  - override /text_encoder: minilm
  - override /data: daquar
  - _self_

data:
  image_size: [168, 224]
  validation_fraction: 0.0  # To tune, set a fraction.
trainer:
  epochs: 25
