# @package _global_
# python src/train.py experiment=taskonomy/colorization data.root=TASKONOMY
# 52,313,098 trainable parameters, of which the discriminator has 3,136,001.
defaults: [/experiment/taskonomy/dense_adversarial@_global_, _self_]

data:
  task: colorization
model:
  decoder_widths: [1024, 1024, 512, 512, 512, 512, 256, 256, 256, 256, 256, 256]
  upsampling_layers: [11, 13]
  final_tanh: false
loss:
  adversarial_weight: 0.01
