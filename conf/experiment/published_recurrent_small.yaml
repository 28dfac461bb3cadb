# @package _global_
# python src/train.py experiment=published_recurrent_small data.root=VQA_V2
# 15,067,064 parameters.
defaults: [published_recurrent, _self_]

model:
  hidden_dim: 512
  filter_dim: 2048
  num_heads: 8
  dropout: 0.1
optimizer:
  learning_rate: 0.001
