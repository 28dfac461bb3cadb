_target_: normscope.training.schedules.Piecewise
boundaries: [1000, 2000]
factors: [0.1, 0.01]  # Of the base rate, once each boundary is passed.
spec:
  rules:
    boundaries: {ge: 1, increasing: true}
    factors: {ge: 0, same_length_as: boundaries}
