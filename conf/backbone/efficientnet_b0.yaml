# @package model.backbone
defaults: [keras, _self_]
application: EfficientNetB0
stages:
  - block2a_expand_activation
  - block3a_expand_activation
  - block4a_expand_activation
  - block6a_expand_activation
  - top_activation
