# @package data
task: null  # The model's own.
image_size: [64, 64]  # Height and width. The whole image is resized, not cropped.
cache: true  # False decodes the files at every step, and needs no disk.
bit_depth: null  # The bits in use in 16-bit images, such as 12. Null finds it from the files.
skip_bad_images: false  # Leaves out missing and damaged images, instead of refusing them.
flip: false  # Augmentation. Refused where a mirror would falsify the target.
standardize: fitted  # Poses, layouts and depth: by the training split, or as `published`.
representations: []  # Runs whose frozen encoders replace the images, for model.decoder_only.
train_split: train  # Transfers train on `validation`, which their sources never learnt from.
workers: 1  # Threads that load batches. Results are the same for any number.
spec:
  of_the_loop: [workers]
  resumable: [cache]
  source_runs: representations
  kept: [task, image_size, bit_depth, standardize, representations]
  vocabularies: normscope.families.taskonomy.vocabularies
  rules:
    workers: {ge: 1, le: 256}
    task: {type: str}
    bit_depth: {type: int, ge: 1, le: 32}
    image_size: {ge: 8, le: 4096, not_empty: true}
    standardize: {choices: [fitted, published]}
    representations: {type: path}
    train_split: {choices: [train, validation]}
    validation_fraction: {ge: 0, lt: 1}
    test_fraction: {ge: 0, le: 1}
