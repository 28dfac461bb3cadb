# As SfMLearner's own preparation writes them.
defaults: [/shared/clip_data, _self_]
_target_: normscope.families.depth.datasets.prepared.load
root: null
validation_fraction: 0.1
test_fraction: 0.1
skip_still: true  # Leaves out the frames in which the camera hardly moves.
spec:
  task_table: normscope.families.depth.tasks.UNPOSED_TASKS
  rules:
    root: {type: path, required: "the folder with train.txt and a subfolder per drive"}
