# @package _global_
# A small, strongly regularised model on two frozen encoders, whose features are cached.
model:
  backbone:
    end_point: pooled
  hidden_dim: 128
  attention_dim: 32
  num_glimpses: 1
  mlp_dim: 1024
  dropout: 0.4
loss:
  label_smoothing: 0.1
