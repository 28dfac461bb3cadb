# @package _global_
# For a few thousand questions: a small, strongly regularised model on a frozen ImageNet backbone.
model:
  hidden_dim: 128
  scale_embedding: true
  attention_dim: 32
  mlp_dim: 1024
loss:
  label_smoothing: 0.1
