defaults: [/shared/task_data, _self_]
_target_: normscope.families.siamese.image_folder.load
root: null
validation_fraction: 0.1  # Of each class's images, or for pairs of the classes.
test_fraction: 0.2
# For pairs:
ways: 20  # Classes per one-shot episode, or as many as the split has.
episodes: 50
jitter: 0.0  # Augmentation: the strength of a random affine map.
turned_classes: false  # Augmentation: each turn and mirror image of a class is a new class.
family_run: 1  # Consecutive training pairs from one parent folder, as harder negatives.
spec:
  task_table: normscope.families.siamese.image_folder.TASKS
  rules:
    root: {type: path, required: "a folder or zip with a subfolder of images per class"}
    ways: {ge: 2}
    episodes: {ge: 1}
    family_run: {ge: 1}
    jitter: {ge: 0, le: 0.45}
