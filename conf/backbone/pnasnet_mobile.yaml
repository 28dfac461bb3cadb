# @package model.backbone
defaults: [/shared/tf1_backbone, _self_]
_target_: normscope.backbones.pnasnet.PnasNet
size: mobile
spec:
  rules:
    size: {choices: [mobile, large]}
