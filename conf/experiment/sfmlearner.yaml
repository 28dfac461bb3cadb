# @package _global_
# python src/train.py experiment=sfmlearner data.root=KITTI data.test_files=EIGEN data.static_frames=STATIC
# 33,187,568 parameters, and 34,236,080 with model.pose_net=explainability.
defaults:
  - override /model: depth_pose
  - override /data: kitti_raw
  - override /loss: sfmlearner
  - override /schedule: constant
  - _self_

seed: 8964
data:
  image_size: [128, 416]
  flip: false
model:
  depth_net: dispnet
  dispnet_widths: [32, 64, 128, 256, 512, 512, 512]
  pose_widths: [16, 32, 64, 128, 256, 256, 256]
  norm_momentum: 0.999
loss:
  smoothness: 0.5
  normalize_disparity: false
  scale_anchor: 0.0
  outside: grey
optimizer:
  learning_rate: 2.0e-4
trainer:
  steps: 200000
  batch_size: 4
  eval_every: 5000
  checkpoint_every: 1000
