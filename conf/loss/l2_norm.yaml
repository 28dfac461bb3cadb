# The mean Euclidean distance, not squared.
_target_: normscope.families.taskonomy.losses.L2Norm
weight: 1.0
spec:
  takes: [prediction, vector]
  rules:
    weight: {gt: 0}
