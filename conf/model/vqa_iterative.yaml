# @package _global_
# Like vqa_combined, but encoder and decoder read each other for several rounds.
defaults:
  - /shared/vqa_transformer
  - override /backbone: stem
  - override /data: easy_vqa
  - override /loss: vqa_cross_entropy
  - override /optimizer: adam
  - _self_

model:
  _target_: normscope.families.vqa.models.combined.IterativeVqa
  num_steps: 2  # The original ran one round whatever it was told.
  num_encoder_layers: 1
  num_decoder_layers: 1
  scale_attention: true  # In the encoder's self attention. The rest always scales.
