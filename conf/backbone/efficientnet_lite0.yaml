# @package model.backbone
defaults: [/shared/tf1_backbone, _self_]
_target_: normscope.backbones.efficientnet_lite.EfficientNetLite
variant: 0
spec:
  rules:
    variant: {choices: [0, 1, 2, 3, 4]}
