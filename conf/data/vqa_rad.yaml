defaults: [/shared/vqa_data, _self_]
_target_: normscope.families.vqa.datasets.vqa_rad.load
root: null
protocol: official  # Or `published`: the papers' training list, which leaks test questions.
columns: {}  # data.columns.image_organ=category makes that an input.
spec:
  rules:
    protocol: {choices: [official, published]}
    root: {type: path, required: "the folder with 'VQA_RAD Dataset Public.json' and its images"}
