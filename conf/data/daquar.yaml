defaults: [/shared/vqa_data, _self_]
_target_: normscope.families.vqa.datasets.daquar.load
root: null
image_size: [96, 128]
spec:
  rules:
    root: {type: path, required: "the folder with qa.894.raw.train.format_triple and images/"}
