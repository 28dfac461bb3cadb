# @package _global_
defaults:
  - override /data: toy_stream
  - override /loss: toy_adversarial
  - override /optimizer: adam
  - override /schedule: constant
  - _self_

model:
  _target_: toy_additions.NoisyModel
  dropout: 0.2
  spec:
    takes: [features, token]
    generate_takes: [features]
    gives: [prediction]
    sizes: [num_targets]

optimizer:
  groups:
    critic: {variables: [loss/critic], minimizes: ["critic_*"], start_step: 3, learning_rate: 0.01}

trainer:
  steps: 12
  batch_size: 16
  log_every: 1
