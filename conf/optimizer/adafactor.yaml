_target_: keras.optimizers.Adafactor
learning_rate: 0.01  # Relative to each variable's size.
beta_2_decay: -0.8
clip_threshold: 1.0
relative_step: false  # True caps the rate at 1 / sqrt(step), on top of the schedule.
spec:
  rules:
    beta_2_decay: {lt: 0}
    clip_threshold: {gt: 0}
