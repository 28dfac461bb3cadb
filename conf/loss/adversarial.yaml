# @package _global_
# A dense task's own loss and Taskonomy's adversarial term, set for short runs on small images.
# shared/adversarial.yaml explains the keys.
defaults: [/shared/adversarial, _self_]

optimizer:
  groups:
    discriminator:
      _target_: keras.optimizers.Adam
      learning_rate: 0.0005
      beta_1: 0.5
