# @package model.backbone
defaults: [/shared/tf1_backbone, _self_]
_target_: normscope.backbones.inception.InceptionV2
depth_multiplier: 1.0  # Of every width.
spec:
  rules:
    depth_multiplier: {gt: 0}
