# @package _global_
# python src/train.py experiment=published_recurrent data.root=VQA_V2
# 44,811,192 parameters.
defaults:
  - /shared/published_vqa
  - override /model: vqa_recurrent
  - override /data: vqa_v2
  - override /optimizer: adam_transformer
  - override /schedule: inverse_sqrt
  - _self_

schedule:
  warmup_steps: 8000
model:
  hidden_dim: 1024
  filter_dim: 4096
  num_heads: 16
  num_steps: 6
  dropout: 0.3
  attention_dropout: 0.1
  relu_dropout: 0.1
loss:
  label_smoothing: 0.1
optimizer:
  learning_rate: 0.0007
trainer:
  batch_size: 1024
