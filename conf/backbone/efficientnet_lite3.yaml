# @package model.backbone
defaults: [efficientnet_lite0, _self_]
variant: 3
