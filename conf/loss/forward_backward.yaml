# DF-Net's census and depth-consistency losses, in both directions.
_target_: normscope.families.depth.losses.forward_backward.ForwardBackward
census: 1.0  # Times the published weight of each scale.
consistency: 0.2
smoothness: 3.0
occlusion_test: false  # Its authors advise it only for fine-tuning.
spec:
  takes: [frames, intrinsics, disparity, model.pose_net=forward_backward]
  rules:
    census: {ge: 0}
    consistency: {ge: 0}
    smoothness: {ge: 0}
