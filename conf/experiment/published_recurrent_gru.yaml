# @package _global_
# python src/train.py experiment=published_recurrent_gru data.root=VQA_V2
# 40,604,600 parameters.
defaults: [published_recurrent, _self_]

model:
  recurrence: gru
  step_signal: false  # The original builds this recurrence only without it.
