# @package model.backbone
_target_: normscope.backbones.resnet.ResNet
depth: 18
style: timm
weights: imagenet  # From Hugging Face. Or the path of timm's model.safetensors, or null.
commit: null  # Of `imagenet` on Hugging Face. The run stores the one that it took.
frozen: true
output_stride: 32
end_point: null  # The last convolutional stage.
spec:
  rules:
    depth: {choices: [18, 50, 101, 152]}
    style: {choices: [timm, slim, taskonomy]}
    weights: {type: path, choices: [imagenet], nullable: true}
    commit: {type: text}
    output_stride: {choices: [4, 8, 16, 32]}
    end_point: {type: str}
