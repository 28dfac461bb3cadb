# @package _global_
# A trace for TensorBoard's Profile tab, which needs the `profile` extra.
trainer:
  steps: 30
  epochs: null
  eval_batches: 2
  profile_steps: [11, 20]
