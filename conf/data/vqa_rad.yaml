defaults: [/shared/vqa_data, _self_]
_target_: normscope.families.vqa.datasets.vqa_rad.load
root: null
columns: {}  # data.columns.image_organ=category makes that an input.
spec:
  rules:
    root: {type: path, required: "the folder with 'VQA_RAD Dataset Public.json' and its images"}
