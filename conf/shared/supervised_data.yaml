# @package data
task: null  # By default the model decides, or else the targets. See docs/own_model.md.
spec:
  takes: [prediction]
  gives: [input, label, labels, vector]  # Of the last three, the one that the task has.
  vocabularies: normscope.families.generic.vocabularies
  rules:
    task: {choices: [classification, multilabel, regression]}
    validation_fraction: {ge: 0, lt: 1}
    test_fraction: {ge: 0, le: 1}
