# data.factory=mine.pipelines calls a function that returns a tf.data.Dataset, or a dict of them.
defaults: [/shared/supervised_data, _self_]
_target_: normscope.families.generic.tf_data.load
factory: null
folder: .
arguments: {}
num_classes: null  # If the first training examples and the other splits may lack the last class.
batched: null  # Whether its elements are batches, where their shapes do not tell.
plain_split: false  # True trains on the examples just as they come, even on those that are scored.
allow_nan: false  # True is for a model or a loss that deals with NaN in the examples.
scale_inputs: false  # True standardises each feature by the training examples' mean and deviation.
scale_targets: false  # True multiplies the outputs by the amounts' deviation, and adds their mean.
spec:
  kept: [task]
  factory: factory
  rules:
    factory: {type: str, required: "a function that returns a tf.data.Dataset, as in mine.pipelines"}
    folder: {type: path}
    num_classes: {type: int, ge: 2}
    batched: {type: bool}
