# @package model.backbone
# Strided 3x3 convolutions with batch norm, trained from scratch.
_target_: normscope.backbones.stem.Stem
widths: [16, 32, 64, 64]
frozen: false
spec:
  rules:
    widths: {ge: 1, not_empty: true}
