# @package model.backbone
defaults: [keras, _self_]
application: InceptionV3
stages: [mixed2, mixed7, mixed10]
