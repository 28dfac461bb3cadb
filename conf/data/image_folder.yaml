defaults: [/shared/task_data, /shared/own_splits, _self_]
_target_: normscope.families.siamese.image_folder.load
root: null
validation_fraction: 0.1  # Of each class's images, or for pairs and episodes of the classes.
test_fraction: 0.2
group: null  # A regular expression. Files in whose names it matches the same stay in one split.
# For pairs and episodes:
ways: null  # Classes per episode. Null is 5, or for pairs 20 or as many as the split has.
episodes: null  # In validation and in test. Null is 600, or for pairs 50.
shots: 1  # Episodes: the support images of a class. It has as many queries.
jitter: 0.0  # Augmentation: the strength of a random affine map.
turned_classes: false  # Augmentation: each turn and mirror image of a class is a new class.
family_run: 1  # Consecutive training pairs from one parent folder, as harder negatives.
spec:
  task_table: normscope.families.siamese.image_folder.TASKS
  rules:
    group: {type: text, nullable: true}
    root: {type: path, required: "a folder or zip with a subfolder of images per class"}
    ways: {type: int, ge: 2}
    episodes: {type: int, ge: 1}
    shots: {ge: 1}
    family_run: {ge: 1}
    jitter: {ge: 0, le: 0.45}
