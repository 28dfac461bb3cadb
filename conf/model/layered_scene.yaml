# @package _global_
# Layers of colour and disparity from one image, learnt by rendering them into another view.
defaults:
  - override /data: room_paths
  - override /loss: layered
  - override /optimizer: adam
  - _self_

model:
  _target_: normscope.families.depth.models.layered.LayeredScene
  trunk: unet  # Or plain, which passes through a vector and has no skip connections.
  widths: [12, 24, 48, 64]  # One per stage of the encoder.
  code_dim: 128  # For trunk=plain.
  num_layers: 2
  own_stages: 1  # The last decoder stages, which each layer has for itself.
  max_disparity: 1.0  # In the inverse of the poses' unit: nothing is nearer than 1 m.
  background_disparity: 0.01  # Of the white backdrop.
  geometry_first: true  # False is the original, whose disparity stays flat in a short run.
  plain_heads: false  # For geometry_first. True starts the back layers grey, and they end flat.
  norm_momentum: 0.9  # The original's is 0.999, but it never used the statistics.
  dropout: 0.0  # On the encoder's output.
  spec:
    takes: [motion]
    gives: [rendered]
    default_tasks: [posed_pairs]
    predictors: [normscope.families.depth.prediction.LayeredPredictor]
    rules:
      trunk: {choices: [unet, plain]}
      widths: {ge: 1, not_empty: true}
      code_dim: {ge: 1}
      num_layers: {ge: 1}
      own_stages: {ge: 1}
      max_disparity: {gt: 0}
      background_disparity: {gt: 0}
      norm_momentum: {gt: 0, lt: 1}
      dropout: {ge: 0, lt: 1}

trainer:
  steps: 3000
  batch_size: 4
  eval_every: 1000
