# @package _global_
# Depth from one frame and motion from a few, learnt by warping the frames onto each other.
defaults:
  - override /backbone: convnet
  - override /data: room_paths
  - override /loss: sfmlearner
  - override /optimizer: adam_gentle
  - _self_

model:
  _target_: normscope.families.depth.models.depth_pose.DepthPose
  depth_net: decoder  # On the backbone. Or dispnet, which has an encoder of its own.
  decoder_widths: [8, 16, 32, 48]  # From the finest level.
  dispnet_widths: [16, 32, 64, 96, 128]  # One per stage of its encoder.
  pose_net: plain
  pose_widths: [16, 32, 64, 128, 128]
  norm_momentum: 0.9  # For pose_net=batch_norm. The original's is 0.999.
  num_scales: 4
  dropout: 0.0  # On the depth encoder's output.
  spec:
    takes: [snippet]
    gives: [disparity, pose, "model.pose_net=${model.pose_net}"]
    sizes: [num_sources]
    default_tasks: [snippets]
    predictors: [normscope.families.depth.prediction.DepthPredictor]
    tf1: normscope.families.depth.tf1
    rules:
      depth_net: {choices: [decoder, dispnet]}
      decoder_widths: {ge: 1, not_empty: true}
      dispnet_widths: {ge: 1, not_empty: true}
      pose_net: {choices: [plain, explainability, batch_norm, forward_backward]}
      pose_widths: {ge: 1, not_empty: true}
      norm_momentum: {gt: 0, lt: 1}
      num_scales: {ge: 1, le: 4}
      dropout: {ge: 0, lt: 1}

trainer:
  steps: 4000
  batch_size: 8
  eval_every: 500
