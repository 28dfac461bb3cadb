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
loss:
  # Without these priors, the glaring road and a cyclist ahead are learnt as far away.
  ground: 0.3
  overhang: 3.0
  scale_anchor: 0.03
  smoothness: 0.1
trainer:
  steps: 3000
  batch_size: 4
  eval_every: 250
  monitor: eval/abs_rel
  monitor_mode: min
