# @package _global_
# python src/train.py experiment=published_iterative data.root=VQA_V2
# 32,913,336 parameters.
defaults:
  - /shared/published_vqa
  - override /model: vqa_iterative
  - override /data: vqa_v2
  - override /optimizer: adam_transformer
  - override /schedule: inverse_sqrt
  - _self_

schedule:
  warmup_steps: 8000
model:
  filter_dim: 1024
  num_heads: 8
  dropout: 0.1
  num_encoder_layers: 4
  num_decoder_layers: 4
  num_steps: 3  # As designed. The original ran one round, so its checkpoints need 1.
