# @package model.backbone
_target_: normscope.backbones.vit.VisionTransformer
frozen: true  # The pretrained weights. Adapters train all the same.
lora_rank: 0  # Above 0, each block's queries and values get an adapter.
blocks: []  # The blocks, from 1, whose outputs are joined. By default the last alone.
end_point: null  # `normed`. Or `pooled`: the class token and the mean patch.
pixel_mean: []  # Of pixels in 0..1. By default, from the weights' preprocessor_config.json.
pixel_std: []
spec:
  rules:
    style: {choices: [vit, dinov2]}
    weights: {type: str, nullable: true}
    hidden_dim: {ge: 1, multiple_of: num_heads}
    filter_dim: {ge: 1}
    num_layers: {ge: 1}
    num_heads: {ge: 1}
    patch_size: {ge: 1}
    pretrained_size: {ge: 1, multiple_of: patch_size}
    norm_epsilon: {gt: 0}
    pixel_mean: {type: float, nullable: true}
    pixel_std: {type: float, gt: 0, nullable: true}
    lora_rank: {ge: 0}
    blocks: {type: int, ge: 1, increasing: true}
    end_point: {type: str}
