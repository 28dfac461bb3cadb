# Any Keras loss. Without a name: cross-entropy for classes or labels, and squared error for amounts.
_target_: normscope.families.generic.losses.KerasLoss
name: null
arguments: {}  # As in loss.name=huber loss.arguments.delta=2.
class_weights: null  # `balanced`, or a list with a weight for each class.
spec:
  takes: [prediction, label|labels|vector]
  sizes: [target, class_counts]
  rules:
    name: {type: str}
