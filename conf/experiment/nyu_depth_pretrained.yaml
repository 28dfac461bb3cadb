# @package _global_
# python src/train.py experiment=nyu_depth_pretrained data.root=NYU_V2
# The result is in docs/results.md.
defaults:
  - override /model: taskonomy_dense
  - override /backbone: dinov2_small
  - override /data: paired_folders
  - _self_

data:
  task: rgb2depth
  image_size: [238, 322]
  units_per_metre: 25.5  # Of the 8-bit export. Use 1000 for depth in millimetres.
model:
  backbone:
    blocks: [9, 12]
  representation_dim: 64
  decoder_widths: [64, 32]
  upsampling_layers: [3]
  dropout: 0.3
trainer:
  steps: 600
  batch_size: 8
  eval_every: 100
  monitor: eval/abs_rel
  monitor_mode: min
