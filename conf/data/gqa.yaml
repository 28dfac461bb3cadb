defaults: [/shared/vqa_data, _self_]
_target_: normscope.families.vqa.datasets.gqa.load
root: null
test_split: null  # testdev_balanced where it exists, else `test_fraction` of the training images.
test_fraction: 0.1
validation_fraction: 0.02
max_question_length: 30
spec:
  rules:
    root: {type: path, required: "the folder with train_balanced_questions.json and images/"}
    test_split: {type: str}
