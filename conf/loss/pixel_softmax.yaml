# Cross-entropy at each labelled pixel, times its class's weight.
_target_: normscope.families.taskonomy.losses.PixelSoftmax
weight: 1.0
spec:
  takes: [prediction, label_map]
  rules:
    weight: {gt: 0}
