defaults: [/shared/supervised_data, _self_]
_target_: normscope.families.generic.arrays.load
root: null
validation_fraction: 0.1  # Of the training examples, if the file has no such split.
test_fraction: 0.1
spec:
  kept: [task]
  rules:
    root: {type: path, required: "an .npz file with x_train and y_train"}
