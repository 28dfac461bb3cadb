# @package model.backbone
# Stops before the last pooling, at stride 16.
defaults: [vgg16, _self_]
end_point: conv5
