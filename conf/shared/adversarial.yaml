# @package _global_
loss:
  _target_: normscope.families.taskonomy.adversarial.Adversarial
  pixel: null  # The task's own loss. For maps, masked_l1 or masked_l2.
  weight: 1.0  # Of that loss.
  adversarial_weight: 0.004  # Once it has started, the pixel loss counts 1 minus this.
  start_step: 200
  noise: 0.1  # On both maps at first. It is halved at step 5,000, and falls as 1 / step.
  masked: true  # Hides pixels without a target, which would give the real map away.
  widths: [16, 32, 64]  # Of the discriminator's layers before its last.
  kernels: [5, 5, 4]
  strides: [2, 2, 1]
  weight_decay: 0.0  # Of the discriminator's kernels.
  spec:
    takes: [prediction, image, map|label_map|colours]
    sizes: [target, task_loss]
    rules:
      pixel: {type: str}
      weight: {gt: 0}
      adversarial_weight: {ge: 0, lt: 1}
      start_step: {ge: 1}
      noise: {ge: 0}
      widths: {ge: 1, not_empty: true}
      kernels: {ge: 1, same_length_as: widths}
      strides: {ge: 1, same_length_as: widths}
      weight_decay: {ge: 0}

optimizer:
  groups:
    discriminator:
      variables: [loss/discriminator]
      minimizes: ["discriminator_*"]
      start_step: ${loss.start_step}

trainer:
  monitor: eval/losses/pixel  # The total has both players' losses in it.
