# @package data
# How a user's own data is split. See docs/splits.md.
folds: null  # For cross-validation: their number, and the one that is held out, from 0.
fold: null
plain_split: false  # True takes exact shares by name or position, and lets copies leak.
spec:
  rules:
    folds: {type: int, ge: 2}
    fold: {type: int, ge: 0}
