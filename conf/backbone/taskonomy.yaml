# @package model.backbone
# The encoder of the published Taskonomy networks, without `compress`.
defaults: [resnet50, _self_]
style: taskonomy
output_stride: 16
weights: null
frozen: false
