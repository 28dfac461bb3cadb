# @package _global_
# The baseline for any task: it ignores the image.
defaults:
  - override /data: rooms
  - override /loss: by_task
  - override /optimizer: adam_fast
  - _self_

model:
  _target_: normscope.families.taskonomy.models.constant.Constant
  dropout: 0.0  # It has none. The key lets a sweep over models set 0.
  spec:
    takes: [vector|label|distribution|map|label_map|segments|colours]
    gives: [prediction]
    sizes: [target]
    default_tasks: [vanishing_point, classification]
    predictors: [normscope.families.taskonomy.prediction.TaskPredictor]
    tf1: normscope.families.taskonomy.tf1
    rules:
      dropout: {ge: 0, le: 0}
