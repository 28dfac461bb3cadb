# @package _global_
# No graphs, so that print and breakpoint() work inside layers.
hardware:
  eager: true
  xla: false
trainer:
  steps: 10
  epochs: null
  log_every: 1
  eval_batches: 2
