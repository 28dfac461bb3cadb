# @package _global_
model:
  representation_dim: 32  # The channels of `compress`.
  dropout: 0.0
  weight_decay: 0.0  # The loss term is this times half the sum of the squared kernels.
  decoder_only: false  # No encoder: reads data.representations.
  transfer: none  # With decoder_only: `representation`, or `pixels` for the baseline.
  pixels_grid: 4  # The side of the map that transfer=pixels makes.
  spec:
    gives: [prediction]
    sizes: [target]
    tf1: normscope.families.taskonomy.tf1
    rules:
      representation_dim: {ge: 1}
      dropout: {ge: 0, lt: 1}
      weight_decay: {ge: 0}
      transfer: {choices: [none, representation, pixels]}
      pixels_grid: {ge: 1}
