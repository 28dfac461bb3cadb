defaults: [/shared/clip_data, _self_]
_target_: normscope.families.depth.datasets.kitti_odometry.load
root: null
train_sequences: [0, 1, 2, 3, 4, 5, 6, 7, 8]  # Those that are there.
test_sequences: [9, 10]  # Never trained on.
validation_fraction: 0.1
skip_still: false  # The published protocol also trains on frames in which the camera hardly moves.
spec:
  rules:
    root: {type: path, required: "the folder with sequences/ and poses/"}
    train_sequences: {ge: 0}
    test_sequences: {ge: 0}
