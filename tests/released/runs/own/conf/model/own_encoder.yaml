# @package _global_
# It names a module by its path in commit 0b897fa, and leaves `predictors` to be guessed.
defaults:
  - override /data: rooms
  - override /loss: by_task
  - override /optimizer: adam
  - _self_

model:
  _target_: own_code.encoder_model
  spec:
    takes: [image, vector]
    gives: [prediction]
    sizes: [target]
    default_tasks: [vanishing_point]
    tf1: normscope.taskonomy.tf1
