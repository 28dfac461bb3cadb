# @package _global_
# python src/train.py experiment=taskonomy/curvature data.root=TASKONOMY
# 40,108,658 trainable parameters.
defaults: [/experiment/taskonomy/dense@_global_, _self_]

data:
  task: curvature
model:
  weight_decay: 1.0e-6
schedule:
  factors: [1.0]
