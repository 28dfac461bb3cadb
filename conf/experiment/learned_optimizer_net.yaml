# @package _global_
# python src/train.py experiment=learned_optimizer_net [data.root=FILE.npz]
# A rule for small networks, which optimizer=learned can use. The result is in docs/results.md.
defaults:
  - override /model: learned_optimizer
  - override /data: small_nets
  - _self_

model:
  log_sign: true
  scale: 0.3
  steps: 40
optimizer:
  learning_rate: 0.01
trainer:
  steps: 300  # In a longer run, the validation loss rises again.
  batch_size: 1
  eval_every: 50
