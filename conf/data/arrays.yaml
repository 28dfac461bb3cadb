defaults: [/shared/supervised_data, /shared/own_splits, _self_]
_target_: normscope.families.generic.arrays.load
root: null
validation_fraction: 0.1  # Of the training examples, if the file has no such split.
test_fraction: 0.1
group: auto  # The array whose equal values stay in one split, or null.
order_by: auto  # The array by which the latest examples are held out, or null.
sample_weight: auto  # The arrays that weight the examples, as sample_weight_train does, or null.
allow_nan: false  # True is for a model or a loss that deals with NaN in the examples.
scale_inputs: false  # True standardises each feature by the training examples' mean and deviation.
scale_targets: false  # True multiplies the outputs by the amounts' deviation, and adds their mean.
fill_gaps: false  # True gives NaN inputs their training mean, and leaves out rows with NaN targets.
spec:
  kept: [task, sample_weight, fill_gaps]
  rules:
    group: {type: text, nullable: true}
    order_by: {type: text, nullable: true}
    sample_weight: {type: text, nullable: true}
    root: {type: path, required: "an .npz file with x_train and y_train"}
