# @package _global_
# An encoder, and a few dense layers that turn its representation into a vector.
defaults:
  - /shared/head_model
  - override /backbone: convnet
  - override /data: rooms
  - override /loss: by_task
  - override /optimizer: adam
  - _self_

model:
  _target_: normscope.taskonomy.models.feedforward.Feedforward
  spec:
    takes: [image, vector|label|distribution]
    default_tasks: [vanishing_point, classification]

trainer:
  steps: 3000
  eval_every: 500
