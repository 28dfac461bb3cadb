# @package _global_
# python src/train.py experiment=kitti_drive data.root=KITTI
# One drive, without depth labels. The result is in docs/results.md.
defaults:
  - override /model: depth_pose
  - override /data: kitti_raw
  - override /loss: sfmlearner
  - _self_

data:
  holdout: scans
  image_size: [64, 208]
trainer:
  steps: 2500
  batch_size: 4
  eval_every: 250
  monitor: eval/abs_rel
  monitor_mode: min
