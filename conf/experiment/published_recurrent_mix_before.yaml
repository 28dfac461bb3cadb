# @package _global_
# python src/train.py experiment=published_recurrent_mix_before data.root=VQA_V2
# 103,572,408 parameters.
defaults: [published_recurrent, _self_]

model:
  mix_before_layers: 2
