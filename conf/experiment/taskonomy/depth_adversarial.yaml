# @package _global_
# python src/train.py experiment=taskonomy/depth_adversarial data.root=TASKONOMY [data.task=rgb2mist]
# 43,246,114 trainable parameters, of which the discriminator has 3,137,601.
defaults: [/experiment/taskonomy/dense_adversarial@_global_, _self_]

data:
  task: rgb2depth
loss:
  noise: 0.03
