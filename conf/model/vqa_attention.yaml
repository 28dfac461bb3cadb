# @package _global_
# An LSTM reads the question, takes glimpses of the regions, and feeds an MLP.
defaults:
  - /shared/vqa_model
  - override /backbone: stem
  - override /data: easy_vqa
  - override /loss: vqa_cross_entropy
  - override /optimizer: adam
  - _self_

model:
  _target_: normscope.families.vqa.models.attention.AttentionVqa
  scale_embedding: false
  region_dim: null  # Projects the regions to this width first.
  lstm_layer_norm: false
  lstm_peepholes: false
  max_question_length: 15  # With a text encoder, only data.max_question_length counts.
  attention_dim: 64
  num_glimpses: 2
  num_mlp_layers: 1
  mlp_dim: 256
  modulation: 0.0  # How strongly the image also multiplies the first layer of the MLP.
  spec:
    rules:
      region_dim: {type: int, ge: 2}
      max_question_length: {ge: 1}
      attention_dim: {ge: 1}
      num_glimpses: {ge: 1}
      num_mlp_layers: {ge: 0}
      mlp_dim: {ge: 1}
      modulation: {ge: 0}

trainer:
  steps: 4000
