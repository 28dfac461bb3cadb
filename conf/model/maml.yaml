# @package _global_
# MAML: weights from which a few gradient steps fit a new task. See docs/methods.md.
defaults:
  - override /data: sinusoids
  - override /loss: few_shot
  - override /optimizer: adam_fast
  - _self_

model:
  _target_: normscope.families.meta.maml.Maml
  widths: []  # The published net: two dense layers of 40, or for images four convolutions of 64.
  inner_steps: 1
  eval_inner_steps: 3  # Null means as many as in training.
  inner_rate: null  # The published one: 0.01 for regression, and 0.4 for classes.
  learn_rates: false  # One for each variable that adapts.
  first_order: false
  grey: false  # For images.
  invert: false  # For dark strokes on white.
  dropout: 0.0  # Before the head.
  spec:
    takes: [support_inputs, support_targets, query_inputs]
    gives: [prediction, by_step]
    sizes: [target, batch_shapes]
    default_tasks: [episodes]
    predictors: [normscope.families.meta.prediction.FewShotPredictor]
    rules:
      widths: {type: int, ge: 1}
      inner_steps: {ge: 1}
      eval_inner_steps: {ge: 1, nullable: true}
      inner_rate: {type: float, gt: 0}
      dropout: {ge: 0, lt: 1}

optimizer:
  clip_global_norm: 10.0

trainer:
  steps: 6000
  batch_size: 24  # Tasks.
  log_every: 100
  eval_every: 1000
  checkpoint_every: 2000
