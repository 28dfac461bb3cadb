# @package model.backbone
weights: null  # The original's TensorFlow 1 checkpoint: one of its files, or its folder.
frozen: false
end_point: null  # The last convolutional stage.
classes: 1000  # Of `logits` and `aux_logits`. TF-Slim's checkpoints have 1001.
momentum: 0.9  # Of batch norm. The originals' 0.9997, or 0.99 for EfficientNet, needs a long run.
spec:
  tf1: normscope.backbones.tf1
  rules:
    weights: {type: path}
    end_point: {type: str}
    classes: {ge: 1}
    momentum: {ge: 0, lt: 1}
