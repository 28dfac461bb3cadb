# Monodepth2's loss. Its authors' code is non-commercial and marked patent pending.
_target_: normscope.families.depth.losses.min_reprojection.MinReprojection
ssim: 0.85  # Its share of the error. The rest is L1.
smoothness: 0.001
overhang: 0.0  # Penalises pixels that are nearer than those below them. For street scenes.
automask: true
minimum: true  # False takes the mean over the sources.
full_size: true  # False warps at each scale's own size, which is faster.
spec:
  takes: [frames, intrinsics, disparity, model.pose_net=plain]
  rules:
    ssim: {ge: 0, le: 1}
    smoothness: {ge: 0}
    overhang: {ge: 0}
