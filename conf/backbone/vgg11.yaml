# @package model.backbone
defaults: [vgg16, _self_]
depth: 11
