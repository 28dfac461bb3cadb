# The Euclidean distance d, or T + T ln(d / T) past the threshold T.
_target_: normscope.families.taskonomy.losses.RobustL2
weight: 1.0
threshold: 1.0
spec:
  takes: [prediction, vector]
  rules:
    weight: {gt: 0}
    threshold: {gt: 0}
