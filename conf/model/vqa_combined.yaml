# @package _global_
# One encoder for regions and words together, and a decoder on a learned query.
defaults:
  - /shared/vqa_transformer
  - override /backbone: stem
  - override /data: easy_vqa
  - override /loss: vqa_cross_entropy
  - override /optimizer: adam
  - _self_

model:
  _target_: normscope.families.vqa.models.combined.CombinedVqa
  num_encoder_layers: 2
  num_decoder_layers: 1
  scale_attention: true  # In the encoder. The decoder always scales.
