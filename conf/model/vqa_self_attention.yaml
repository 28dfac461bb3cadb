# @package _global_
# A transformer each for regions and words, one attention between them, and an MLP.
defaults:
  - /shared/vqa_transformer
  - override /backbone: stem
  - override /data: easy_vqa
  - override /loss: vqa_cross_entropy
  - override /optimizer: adam
  - _self_

model:
  _target_: normscope.families.vqa.models.self_attention.SelfAttentionVqa
  num_encoder_layers: 1
  image_hidden_dim: null  # Follows `hidden_dim`.
  image_filter_dim: null  # Follows `filter_dim`.
  project_regions: true
  encode_regions: true  # False leaves only a layer norm.
  scale_attention: true
  combine: concat
  num_mlp_layers: 1
  mlp_dim: 256
  mlp_dropout: null  # Follows `dropout`.
  spec:
    rules:
      image_hidden_dim: {type: int, ge: 2, multiple_of: num_heads}
      image_filter_dim: {type: int, ge: 1}
      combine: {choices: [concat, sum, product]}
      num_mlp_layers: {ge: 0}
      mlp_dim: {ge: 1}
      mlp_dropout: {type: float, ge: 0, lt: 1}
