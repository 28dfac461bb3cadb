# A metric loss on pairs of pixels: near if they share a segment, else far.
_target_: normscope.families.taskonomy.losses.PixelPair
weight: 1.0
spec:
  takes: [prediction, segments]
  rules:
    weight: {gt: 0}
