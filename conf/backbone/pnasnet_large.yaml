# @package model.backbone
defaults: [pnasnet_mobile, _self_]
size: large
