# @package _global_
# python src/train.py experiment=learned_optimizer_net [data.root=FILE.npz]
# A rule for small networks, which optimizer=learned can use. The result is in docs/results.md.
defaults:
  - override /model: learned_optimizer
  - override /data: small_nets
  - override /optimizer: adam
  - _self_

model:
  log_sign: true
  steps: 40
trainer:
  steps: 300
  batch_size: 1
  eval_every: 100
