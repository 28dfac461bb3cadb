# What the model was compiled with, or any Keras loss. Null keeps what was compiled. Failing that, it
# is cross-entropy for classes or labels, and squared error for amounts.
_target_: normscope.families.generic.losses.KerasLoss
name: null
arguments: {}  # As in loss.name=huber loss.arguments.delta=2.
weight: null
metrics: null  # Keras metrics by name, as in [auc,precision].
outputs: {}  # These four for one of several outputs, as in loss.outputs.priority.weight=0.2.
class_weights: null  # `balanced`, or a list with a weight for each class.
spec:
  takes: [prediction, label|labels|vector|y|sample_weight]
  sizes: [target, class_counts]
  optional_sizes: [model]
  rules:
    name: {type: str}
    weight: {type: float}
