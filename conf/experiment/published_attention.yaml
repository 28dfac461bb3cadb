# @package _global_
# python src/train.py experiment=published_attention data.root=VQA_V2
# 16,329,656 parameters.
defaults:
  - /shared/published_vqa
  - override /model: vqa_attention
  - override /data: vqa_v2
  - override /optimizer: adam
  - override /schedule: exponential
  - _self_

schedule:
  decay_steps: 50000
model:
  attention_dim: 512
  mlp_dim: 1024
  dropout: 0.5
