defaults: [/shared/task_data, _self_]
_target_: normscope.families.taskonomy.datasets.buildings.load
root: null
split_file: null  # A train_val_test_*.csv. Needed only if data.root does not hold exactly one.
validation_fraction: 0.1  # Of the buildings, for a split that the file lacks.
test_fraction: 0.1
lazy: null  # Reads files only when a batch needs them. Null does that above 100,000 views.
spec:
  resumable: [cache, skip_bad_images]
  task_table: normscope.families.taskonomy.tasks.TASKS
  rules:
    lazy: {type: bool, nullable: true}
    root: {type: path, required: "the folder of one or more Taskonomy buildings"}
    split_file: {type: path}
