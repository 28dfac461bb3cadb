# @package model.backbone
# Strided 3x3 convolutions with batch norm, trained from scratch.
_target_: normscope.backbones.convnet.ConvNet
widths: [16, 32, 64, 96]  # One per stage. Four stages have stride 16.
depths: [1, 1, 2, 2]  # Convolutions per stage.
frozen: false
end_point: null  # The last stage.
spec:
  rules:
    widths: {ge: 1, not_empty: true}
    depths: {ge: 1, same_length_as: widths}
    end_point: {type: str}
