# @package _global_
# python src/train.py experiment=colorization [data=image_folder data.root=PHOTOS]
# The rooms' colours are random, so only photos have something to learn. See docs/results.md.
defaults:
  - override /model: taskonomy_dense
  - _self_

data:
  task: colorization
model:
  decoder_widths: [96, 64, 64]  # Colours are predicted at a quarter of the image's size.
  upsampling_layers: [3]
trainer:
  steps: 1500
