_target_: normscope.training.schedules.Exponential
decay_steps: 1000
decay_rate: 0.5
staircase: false
spec:
  rules:
    decay_steps: {ge: 1}
    decay_rate: {gt: 0, le: 1}
