# @package _global_
# Taskonomy's discriminator and schedule, for images of 256 pixels.
defaults: [/shared/adversarial, _self_]

loss:
  start_step: 25001
  masked: false
  widths: [64, 128, 256, 512]
  kernels: [5, 5, 5, 4]
  strides: [4, 4, 4, 1]
  weight_decay: 2.0e-5

optimizer:
  weight_decay_start_step: ${loss.start_step}
  groups:
    discriminator:
      _target_: keras.optimizers.SGD
      learning_rate: 1.0e-5
