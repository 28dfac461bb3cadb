# The mean squared error over all entries.
_target_: normscope.families.taskonomy.losses.MeanSquaredError
weight: 1.0
spec:
  takes: [prediction, vector]
  rules:
    weight: {gt: 0}
