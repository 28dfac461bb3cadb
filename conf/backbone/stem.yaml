# @package model.backbone
# 3x3 convolutions with batch norm and pooling, trained from scratch.
_target_: normscope.backbones.stem.Stem
widths: [16, 32, 64]  # One per stage. Three stages have stride 16.
frozen: false
end_point: null  # The last stage.
spec:
  rules:
    widths: {ge: 1, not_empty: true}
    end_point: {type: str}
