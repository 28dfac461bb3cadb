defaults: [/shared/clip_data, _self_]
_target_: normscope.families.depth.datasets.tum.load
root: null
image_size: [96, 128]
intrinsics: []  # fx, fy, cx, cy, or a camera file. By default, the camera that the sequence names.
validation_fraction: 0.1
test_fraction: 0.2
undistort: true  # False ignores the lens distortion in a camera file.
skip_still: true  # Leaves out the frames in which the camera hardly moves.
plain_reading: false  # True takes a slower stretch for gaps.
max_depth: 10.0  # The cap in metres.
spec:
  rules:
    intrinsics: {or_file: true}
    root: {type: path, required: "a sequence's folder with rgb.txt, or a folder of those"}
