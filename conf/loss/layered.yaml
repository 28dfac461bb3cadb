# Layered scenes: the other view rendered, the own view kept, and layers in order and smooth.
_target_: normscope.families.depth.losses.layered.LayeredSynthesis
composite: 1.0
best_layer: 1.0
self_consistency: 10.0
ordering: 10.0  # Divided by model.max_disparity.
smoothness: 0.01  # Divided by its square.
margin: 0.05  # The share of each side that the first two terms leave out.
spec:
  takes: [frames, rendered]
  rules:
    composite: {ge: 0}
    best_layer: {ge: 0}
    self_consistency: {ge: 0}
    ordering: {ge: 0}
    smoothness: {ge: 0}
    margin: {ge: 0, le: 0.4}
