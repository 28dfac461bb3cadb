# @package model.backbone
# Any model of keras.applications, with its own preprocessing.
_target_: normscope.backbones.application.KerasApplication
application: MobileNetV2
weights: null  # Or imagenet, which Keras downloads, or a weights file without the top.
frozen: false
stages: []  # Layer names. Empty takes the last layer at each resolution.
end_point: null  # Any layer's name. The last stage by default.
spec:
  rules:
    weights: {type: path, choices: [imagenet]}
    stages: {type: str}
    end_point: {type: str}
