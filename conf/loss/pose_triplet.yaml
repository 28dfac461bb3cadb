# The distances of the poses 1 to 2, 1 to 3 (halved) and 2 to 3.
_target_: normscope.families.taskonomy.losses.PoseTriplet
weight: 1.0
threshold: null  # Makes them robust_l2's.
spec:
  takes: [prediction, pose_triplet]
  rules:
    weight: {gt: 0}
    threshold: {type: float, gt: 0}
