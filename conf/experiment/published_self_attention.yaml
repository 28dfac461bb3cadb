# @package _global_
# python src/train.py experiment=published_self_attention data.root=VQA_V2
# 27,890,104 parameters.
defaults:
  - /shared/published_vqa
  - override /model: vqa_self_attention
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
  mlp_dim: 1024
  mlp_dropout: 0.5
