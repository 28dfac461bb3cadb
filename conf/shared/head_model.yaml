# @package _global_
defaults: [encoder_model, _self_]
model:
  head_layers: 2  # The last is linear.
  hidden_dim: 256
  head_weight_decay: null  # Follows `weight_decay`.
  spec:
    rules:
      head_layers: {ge: 1}
      hidden_dim: {ge: 1}
      head_weight_decay: {type: float, ge: 0}
