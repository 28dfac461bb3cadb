# @package _global_
defaults: [minilm, _self_]

model:
  text_encoder:
    weights: google-bert/bert-base-uncased@86b5e0934494bd15c9632b12f734a8a67f723594
    hidden_dim: 768
    filter_dim: 3072
    num_layers: 12
