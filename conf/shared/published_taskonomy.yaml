# @package _global_
# What all of Taskonomy's published networks have in common.
data:
  image_size: [256, 256]
  standardize: published
model:
  representation_dim: 8
  weight_decay: 2.0e-6
  pixels_grid: 16
optimizer:
  learning_rate: 1.0e-4
schedule:
  boundaries: [80000]
  factors: [0.1]
trainer:
  epochs: 30
  batch_size: 32
  eval_every: 5000
  checkpoint_every: 1000
