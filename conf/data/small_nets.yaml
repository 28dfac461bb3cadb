# Problems: training a classifier with one hidden layer, from new weights and on new examples.
_target_: normscope.families.meta.problem_data.small_nets
root: null  # An .npz file as for data=arrays. Null takes generated clusters of points.
hidden: 20
activation: sigmoid
examples_per_step: 64
batches: 20  # Of a problem. Its steps go through them in turn.
problems: 8  # In validation and in test. Training draws new ones at every step.
plain_split: false  # As for data=arrays.
spec:
  takes: [path_losses]
  gives: [start, inputs, targets]
  kept: [hidden, activation]
  rules:
    root: {type: path}
    hidden: {ge: 1}
    activation: {choices: [sigmoid, relu]}
    examples_per_step: {ge: 1}
    batches: {ge: 1}
    problems: {ge: 1}
