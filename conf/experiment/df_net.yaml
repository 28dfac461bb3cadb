# @package _global_
# python src/train.py experiment=df_net data.root=KITTI init.checkpoint=RUN
# DF-Net's fine-tuning, with DispNet and without the flow net. 33,201,524 parameters.
defaults:
  - override /model: depth_pose
  - override /data: kitti_raw
  - override /loss: forward_backward
  - override /schedule: piecewise
  - _self_

data:
  image_size: [160, 576]
  snippet_length: 5
model:
  depth_net: dispnet
  dispnet_widths: [32, 64, 128, 256, 512, 512, 512]
  pose_net: forward_backward
  pose_widths: [16, 32, 64, 128, 256, 256, 256]
loss:
  occlusion_test: true
optimizer:
  learning_rate: 1.0e-4
  clip_variable_norm: 10.0
schedule:
  boundaries: [20000]
  factors: [0.5]
trainer:
  steps: 100000
  batch_size: 4
  eval_every: 5000
  checkpoint_every: 1000
