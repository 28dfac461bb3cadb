# @package model.backbone
defaults: [keras, _self_]
application: NASNetLarge
stages: [normal_concat_5, normal_concat_12, normal_concat_18]
