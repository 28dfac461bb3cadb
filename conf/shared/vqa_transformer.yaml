# @package _global_
defaults: [/shared/vqa_model, _self_]
model:
  filter_dim: 128
  num_heads: 4
  norm_position: before  # Or after: the layer norm follows each sublayer's add, and a stack has no final one.
  attention_dropout: null  # Follows `dropout`.
  relu_dropout: null  # Follows `dropout`.
  spec:
    rules:
      hidden_dim: {multiple_of: num_heads}
      filter_dim: {ge: 1}
      num_heads: {ge: 1}
      norm_position: {choices: [before, after]}
      attention_dropout: {type: float, ge: 0, lt: 1}
      relu_dropout: {type: float, ge: 0, lt: 1}
      num_steps: {ge: 1}
      num_encoder_layers: {ge: 1}
      num_decoder_layers: {ge: 1}
