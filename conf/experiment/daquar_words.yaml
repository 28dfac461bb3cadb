# @package _global_
# python src/train.py experiment=daquar_words data.root=DAQUAR
# The daquar recipe, with answers written word by word. The result is in docs/results.md.
defaults:
  - /shared/small_vqa_set
  - override /model: vqa_attention
  - override /backbone: resnet50
  - override /data: daquar
  - override /head: words
  - _self_

data:
  image_size: [160, 224]
  validation_fraction: 0.05
model:
  backbone:
    end_point: pooled
  num_glimpses: 1
  dropout: 0.4
  head:
    memory_dropout: 0.9  # Else the decoder learns the 800 images by heart.
    hidden_dim: 256
optimizer:
  learning_rate: 0.003
trainer:
  steps: 1800
  eval_every: 600
