# @package model.backbone
defaults: [resnet18, _self_]
depth: 101
