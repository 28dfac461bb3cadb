# @package data
task: null  # The model's own: snippets, or posed_pairs.
image_size: [64, 208]  # Height and width. The whole frame is resized, not cropped.
snippet_length: 3
frame_step: 1  # Takes every n-th frame.
zoom: 1.15  # Augmentation: enlarges each side by up to this, and crops back.
flip: true  # Augmentation.
refine: null  # Whether the test and `evaluate` also score refined results. Null does for snippets.
cache: true  # False decodes the frames at every step, and needs no disk.
bit_depth: null  # The bits in use in 16-bit images, such as 12. Null finds it from the files.
skip_bad_images: false  # Leaves out missing and damaged images, instead of refusing them.
workers: 1  # Threads that load batches. Results are the same for any number.
spec:
  of_the_loop: [workers]
  task_table: normscope.families.depth.tasks.TASKS
  resumable: [cache, refine]
  breakdowns: [refined]
  kept: [task, image_size, bit_depth, snippet_length]
  rules:
    workers: {ge: 1, le: 256}
    task: {type: str}
    refine: {type: bool}
    bit_depth: {type: int, ge: 1, le: 32}
    image_size: {ge: 16, le: 4096, not_empty: true}
    snippet_length: {choices: [3, 5, 7, 9]}
    frame_step: {ge: 1}
    zoom: {ge: 1, le: 2}
    max_depth: {gt: 0}
    intrinsics: {type: float}
    validation_fraction: {ge: 0, lt: 1}
    test_fraction: {ge: 0, le: 1}
