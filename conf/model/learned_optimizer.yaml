# @package _global_
# An LSTM that learns to minimise a kind of problem. See docs/methods.md.
defaults:
  - override /data: quadratics
  - override /loss: meta
  - override /optimizer: adam_fast
  - _self_

model:
  _target_: normscope.families.meta.learned_optimizer.LearnedOptimizer
  widths: [20, 20]  # Of the LSTM layers.
  log_sign: false  # Feeds the gradient's logarithm and sign, for gradients of very unlike sizes.
  scale: 0.1  # Of the step.
  steps: 100
  unroll: 20  # Gradients flow back through this many steps.
  second_order: false  # Also through the gradients that the LSTM is fed.
  dropout: 0.0  # Of the last LSTM layer's output.
  spec:
    takes: [start, inputs, targets]
    gives: [path_losses, solution]
    sizes: [problem]
    rules:
      widths: {ge: 1, not_empty: true}
      scale: {gt: 0}
      steps: {ge: 1, multiple_of: unroll}
      unroll: {ge: 1}
      dropout: {ge: 0, lt: 1}

optimizer:
  clip_global_norm: 1.0

trainer:
  steps: 1000
  batch_size: 16  # Problems.
