defaults: [/shared/vqa_data, _self_]
_target_: normscope.families.vqa.datasets.vqa_v2.load
root: null
features: null  # Bottom-up features. Those in `root` are taken when it has no image folder.
train_splits: [train2014]
test_split: null  # val2014 where it exists, else `test_fraction` of the training images.
test_fraction: 0.1
validation_fraction: 0.02
max_words: 9998  # With padding and unknown, the original's 10,000 ids.
max_answers: 2999  # With padding, its 3,000 classes.
spec:
  gives: [image, regions, question, answers]
  rules:
    root: {type: path, required: "the folder with the v2_*.json files, and images or features"}
    features: {type: path}
    train_splits: {choices: [train2014, val2014], not_empty: true}
    test_split: {choices: [val2014, test2015, test-dev2015]}
