# @package _global_
# python src/train.py experiment=taskonomy/dense_adversarial data.root=TASKONOMY [data.task=reshade]
# 43,249,604 trainable parameters for normals, of which the discriminator has 3,140,801.
defaults:
  - /experiment/taskonomy/dense@_global_
  - override /loss: adversarial_published
  - _self_
