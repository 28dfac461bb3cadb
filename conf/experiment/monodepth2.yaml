# @package _global_
# python src/train.py experiment=monodepth2 data.root=KITTI data.test_files=EIGEN data.static_frames=STATIC
# Monodepth2's depth net (14,329,236 parameters) and loss, with SfMLearner's pose net.
defaults:
  - override /model: depth_pose
  - override /backbone: resnet18
  - override /data: kitti_raw
  - override /loss: min_reprojection
  - override /schedule: piecewise
  - _self_

data:
  image_size: [192, 640]
  zoom: 1.0
model:
  backbone:
    frozen: false
  decoder_widths: [16, 32, 64, 128, 256]
  pose_widths: [16, 32, 64, 128, 256, 256, 256]
optimizer:
  learning_rate: 1.0e-4
schedule:
  boundaries: [49760]  # 15 and 20 epochs of the published 39,810 snippets.
  factors: [0.1]
trainer:
  steps: 66350
  batch_size: 12
  eval_every: 5000
  checkpoint_every: 1000
