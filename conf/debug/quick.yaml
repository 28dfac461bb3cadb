# @package _global_
# One quick pass through training, validation, a checkpoint and the test.
trainer:
  steps: 2
  epochs: null
  log_every: 1
  eval_batches: 2
