# @package _global_
# python src/train.py experiment=layered_kitti data.root=KITTI
# 37,645,736 parameters; 36,365,512 with model.trunk=plain data.image_size=256.
defaults:
  - override /model: layered_scene
  - override /data: kitti_raw
  - override /schedule: constant
  - _self_

data:
  image_size: [256, 768]
  zoom: 1.0
  flip: false
model:
  widths: [32, 64, 128, 256, 512, 512, 512]
  code_dim: 1000
  own_stages: 3
  max_disparity: 0.4
  background_disparity: 0.001
  geometry_first: false
  norm_momentum: 0.999
loss:
  smoothness: 0.1
optimizer:
  learning_rate: 1.0e-4
trainer:
  steps: 500000
  batch_size: 4
  eval_every: 5000
  checkpoint_every: 1000
