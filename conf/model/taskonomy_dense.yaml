# @package _global_
# An encoder, and a decoder that turns its representation into a map.
defaults:
  - /shared/encoder_model
  - override /backbone: convnet
  - override /data: rooms
  - override /loss: by_task
  - override /optimizer: adam
  - _self_

model:
  _target_: normscope.families.taskonomy.models.dense.EncoderDecoder
  decoder_widths: [96, 48, 32, 16]  # Layers 2, 3, ...
  upsampling_layers: [3, 4, 5]  # These double the size. The result is resized to the target's.
  final_tanh: false  # The original has it, even where that puts targets out of reach.
  spec:
    takes: [image, map|label_map|segments|colours]
    default_tasks: [rgb2sfnorm, autoencoder]
    predictors: [normscope.families.taskonomy.prediction.TaskPredictor]
    rules:
      decoder_widths: {ge: 1, not_empty: true}
      upsampling_layers: {ge: 2, increasing: true}

trainer:
  steps: 2500
  batch_size: 32
  eval_every: 500
