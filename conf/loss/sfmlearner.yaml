# The L1 error of each warped source, and the curvature of the disparity, at every scale.
_target_: normscope.families.depth.losses.sfmlearner.SfmLearner
smoothness: 0.05
explainability: 0.2  # For a pose net with masks.
normalize_disparity: true  # Smooths disparity over its mean, so that shrinking it gains nothing.
scale_anchor: 0.01  # Holds each map's mean near 2, away from where the sigmoid saturates.
overhang: 0.0  # Penalises pixels that are nearer than those below them. For street scenes.
ground: 0.0  # Penalises points below a level ground. For a camera on a vehicle.
camera_height: 0.07  # Above that ground, in the unit that scale_anchor sets.
outside: ignore  # Pixels that leave the source: `grey` as in the original, or the source's `edge`.
spec:
  takes: [frames, intrinsics, disparity]
  rules:
    smoothness: {ge: 0}
    overhang: {ge: 0}
    ground: {ge: 0}
    camera_height: {gt: 0}
    scale_anchor: {ge: 0}
    explainability: {gt: 0}
    outside: {choices: [ignore, edge, grey]}
