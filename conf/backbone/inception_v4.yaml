# @package model.backbone
defaults: [/shared/tf1_backbone, _self_]
_target_: normscope.backbones.inception.InceptionV4
