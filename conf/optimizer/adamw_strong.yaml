# For a small net that would otherwise learn its few thousand images by heart.
defaults: [adamw, _self_]
weight_decay: 0.3
