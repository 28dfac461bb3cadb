# @package _global_
# python src/train.py experiment=published_recurrent_highway data.root=VQA_V2
# 46,914,488 parameters.
defaults: [published_recurrent, _self_]

model:
  recurrence: highway
