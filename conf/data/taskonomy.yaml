defaults: [/shared/task_data, _self_]
_target_: normscope.families.taskonomy.datasets.buildings.load
root: null
split_file: null  # A train_val_test_*.csv. Needed only if data.root does not hold exactly one.
validation_fraction: 0.1  # Of the buildings, for a split that the file lacks.
test_fraction: 0.1
spec:
  task_table: normscope.families.taskonomy.tasks.TASKS
  rules:
    root: {type: path, required: "the folder of one or more Taskonomy buildings"}
    split_file: {type: path}
