# @package model.backbone
# Trained from scratch. For ImageNet weights:
# backbone=keras model.backbone.application=VGG16 model.backbone.weights=imagenet
_target_: normscope.backbones.vgg.Vgg
depth: 16
frozen: false
end_point: null  # pool5.
spec:
  rules:
    depth: {choices: [11, 16, 19]}
    end_point: {type: str}
