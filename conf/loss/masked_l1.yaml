# The mean absolute error over the pixels that count.
_target_: normscope.families.taskonomy.losses.MaskedL1
weight: 1.0
spec:
  takes: [prediction, map]
  rules:
    weight: {gt: 0}
