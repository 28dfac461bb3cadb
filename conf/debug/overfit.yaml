# @package _global_
# Trains on the first batch alone. A sound model takes its loss to about zero.
trainer:
  steps: 300
  epochs: null
  log_every: 10
  eval_batches: 2
  overfit_batch: true
