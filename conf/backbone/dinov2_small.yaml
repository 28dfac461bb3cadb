# @package model.backbone
defaults: [/shared/vision_transformer, _self_]
# On Hugging Face. Or a folder with config.json, model.safetensors and so on, or null.
weights: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
style: dinov2
hidden_dim: 384
filter_dim: 1536
num_layers: 12
num_heads: 6
patch_size: 14
pretrained_size: 518
norm_epsilon: 1.0e-6
