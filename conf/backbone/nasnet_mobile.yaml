# @package model.backbone
defaults: [keras, _self_]
application: NASNetMobile
stages: [normal_concat_3, normal_concat_8, normal_concat_12]
