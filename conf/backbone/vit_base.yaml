# @package model.backbone
defaults: [/shared/vision_transformer, _self_]
# On Hugging Face. Or a folder with config.json, model.safetensors and so on, or null.
weights: google/vit-base-patch16-224@3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3
style: vit
hidden_dim: 768
filter_dim: 3072
num_layers: 12
num_heads: 12
patch_size: 16
pretrained_size: 224
norm_epsilon: 1.0e-12
