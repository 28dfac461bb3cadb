defaults: [/shared/clip_data, _self_]
_target_: normscope.families.depth.datasets.kitti_raw.load
root: null
test_files: null  # The Eigen test list. Without it: every scan of the Eigen test drives.
static_frames: null  # A list of frames to leave out of training.
skip_still: true  # Without that list: leaves out training frames in which the camera hardly moves.
holdout: drives  # Or `scans`, for a single drive: its frames are trained on and scored.
validation_fraction: 0.1  # Of the drives, under holdout=drives.
max_depth: 80.0  # The cap in metres.
spec:
  rules:
    root: {type: path, required: "the folder with <date>/<date>_drive_*_sync"}
    test_files: {type: path}
    static_frames: {type: path}
    holdout: {choices: [drives, scans]}
