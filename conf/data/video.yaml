defaults: [/shared/clip_data, /shared/own_splits, _self_]
_target_: normscope.families.depth.datasets.own_clips.load
root: null
image_size: [96, 160]
intrinsics: []  # fx, fy, cx, cy in pixels of the frames as shown, or a camera file.
field_of_view: null  # Or instead: degrees across the frame's width.
validation_fraction: 0.1
test_fraction: 0.1
undistort: true  # False ignores the lens distortion in a camera file.
mirror_videos: true  # Where a player would. False takes only an angle from the display matrix.
skip_still: true  # Leaves out the frames in which the camera hardly moves.
plain_reading: false  # True takes depth maps for clips too, and a slower stretch for gaps.
spec:
  task_table: normscope.families.depth.tasks.UNPOSED_TASKS
  rules:
    intrinsics: {or_file: true}
    root: {type: path, required: "a video, a folder of frames, or a folder of either"}
    field_of_view: {type: float, ge: 5, le: 160}
