# @package _global_
# An encoder, and a few dense layers that turn its representation into a vector.
defaults:
  - /shared/head_model
  - override /backbone: convnet
  - override /data: rooms
  - override /loss: by_task
  - override /optimizer: adamw_strong
  - _self_

model:
  _target_: normscope.families.taskonomy.models.feedforward.Feedforward
  dropout: 0.5
  spec:
    takes: [image, vector|label|distribution]
    default_tasks: [vanishing_point, classification]
    predictors: [normscope.families.taskonomy.prediction.TaskPredictor]

trainer:
  steps: 2500
  eval_every: 500
