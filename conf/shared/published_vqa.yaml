# @package _global_
# What tensor2tensor's VQA settings share. The recipes built on this give its sizes and rates, for
# VQA v2's bottom-up features.
model:
  hidden_dim: 512
optimizer:
  learning_rate: 0.001
  weight_noise_exclude: [embedding, head]
trainer:
  steps: 100000
  batch_size: 128
  log_every: 100
  eval_every: 2000
  checkpoint_every: 2000
