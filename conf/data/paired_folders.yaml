defaults: [/shared/task_data, /shared/own_splits, _self_]
_target_: normscope.families.taskonomy.datasets.paired.load
root: null
images: null  # The subfolder's name, if it cannot be told from the others.
targets: null
units_per_metre: null  # For rgb2depth: the stored value of one metre.
num_classes: null  # For segmentsemantic: labels run from 0 to one less.
ignored_labels: [255]
validation_fraction: 0.1  # For a split that has no list.
test_fraction: 0.2
group: null  # A regular expression. Files in whose names it matches the same stay in one split.
lazy: null  # Reads files only when a batch needs them. Null does that above 100,000 views.
spec:
  resumable: [cache, skip_bad_images]
  task_table: normscope.families.taskonomy.tasks.PAIRED_TASKS
  rules:
    group: {type: text, nullable: true}
    lazy: {type: bool, nullable: true}
    root: {type: path, required: "a folder or zip with a folder of images and one of targets"}
    images: {type: text}
    targets: {type: text}
    units_per_metre: {type: float, gt: 0}
    num_classes: {type: int, ge: 2, le: 32767}
    ignored_labels: {type: int}
