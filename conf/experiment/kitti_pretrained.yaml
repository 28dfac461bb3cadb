# @package _global_
# python src/train.py experiment=kitti_pretrained data.root=KITTI
# kitti_drive on a frozen DINOv2, whose features are cached. The result is in docs/results.md.
defaults:
  - kitti_drive
  - override /backbone: dinov2_small
  - _self_

data:
  image_size: [96, 320]
  zoom: 1.0
trainer:
  steps: 1500
