# @package _global_
# python src/train.py experiment=taskonomy/segmentsemantic data.root=TASKONOMY
# 40,110,833 trainable parameters.
defaults: [/experiment/taskonomy/dense@_global_, _self_]

data:
  task: segmentsemantic
loss:
  weight: 2.0  # The original counts this loss twice.
